"""The part of `Agent` that takes and sends mail."""

from typing import Any, cast

from django.core.mail import EmailMessage

from agents_app.agent.fiber import RunningFiber
from agents_app.agent.handle import Handle
from agents_app.async_variants import async_variant, blocking
from agents_app.exceptions import AgentsError
from agents_app.mail import addresses, composing, delivering, files, receiving, staff
from agents_app.mail.message import Email
from agents_app.models import Fiber, ReceivedEmail, Status
from agents_app.models.email import ReceivedEmailQuerySet
from agents_app.models.submission import TurnResult
from agents_app.runtime.execution import context, user_code
from agents_app.runtime.waiting import saving
from agents_app.wire.text import Json


class Mail(Handle):
    from_email: str | None = None
    """Who replies come from. By default, `DEFAULT_FROM_EMAIL`."""

    @classmethod
    def route_email(cls, email: Email) -> Any:
        """The conversation's name for mail to `slug@` or `slug+tag@`, or None to refuse it.

        Mail to a signed reply address goes to its conversation without this being asked.
        """
        return None

    @classmethod
    def is_automatic_email(cls, email: Email) -> Any:
        """Whether to store this mail without calling `on_email`. By default, bounces and the like."""
        return email.automatic

    def on_email(self, email: Email) -> Any:
        """Called for each mail that is not automatic, in order. By default, run a turn and mail its reply."""
        run = context.current_run()
        result = cast(Any, self).save_messages(email.prompt, signal=run.signal if run else None)
        self._mail_result(email, result)

    @property
    def emails(self) -> ReceivedEmailQuerySet:
        return ReceivedEmail.objects.filter(**self._address.filter).order_by("pk")

    @property
    @blocking
    def reply_address(self) -> str:
        """An address that leads to this conversation, for anybody who knows it."""
        return addresses.reply_address(self._agent)

    async def areply_address(self) -> str:
        return await async_variant(lambda: self.reply_address)()

    @blocking
    def send_email(self, message: EmailMessage, *, idempotency_key: str | None = None) -> Fiber:
        """Record a delivery in the current transaction, and return at once. A known key adds nothing."""
        return composing.send(self._agent, message, idempotency_key)

    @blocking
    def reply_to_email(self, email: Email, text: str, *, idempotency_key: str | None = None) -> Fiber:
        """Answer the mail's sender, in its thread."""
        return self.send_email(composing.reply(email, text, self.from_email), idempotency_key=idempotency_key)

    asend_email = async_variant(send_email)
    areply_to_email = async_variant(reply_to_email)

    async def _handle_email(self, key: str) -> None:
        await user_code.call(self.on_email, await user_code.call(receiving.load, self._address, key))

    def _catch_up_by_email(self, payload: None) -> None:
        """After a hand-over, answer the mail that nobody has."""
        email, run = staff.email_to_answer(self._address), cast(context.Run, context.current_run())
        self._mail_result(email, saving.catch_up(self._agent, signal=run.signal).block())

    def _mail_result(self, email: Email | None, result: TurnResult) -> None:
        if result.status == Status.ERROR:  # So that it is tried again, and then stays visible.
            raise AgentsError(f"The turn failed. {result.error}")
        if result.status == Status.COMPLETED and result.text.strip() and email and email.sender:
            self.reply_to_email(email, result.text)

    def _deliver_staff_reply(self, message_id: str, name: str, text: str) -> None:
        """Called in the transaction that stores a person's reply."""
        staff.send_reply(self._agent, self.from_email, message_id, name, text)

    def _deliver_email(self, stored: Json) -> None:
        fiber = RunningFiber(cast(context.Run, context.current_run()))
        delivering.deliver(files.put_back(stored, self._address), fiber.snapshot, fiber.stash)
