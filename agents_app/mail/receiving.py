"""Stores a mail, together with the fiber that will handle it."""

from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

from agents_app.conf import conf
from agents_app.exceptions import EmailTooLarge, GiveUp, NoSuchRecipient
from agents_app.mail import routing
from agents_app.mail.headers import addresses_in
from agents_app.mail.message import Email, parse
from agents_app.models import Fiber, ReceivedEmail, Source
from agents_app.models.conversation import Address
from agents_app.models.fiber import Kind
from agents_app.runtime.conversations import creating
from agents_app.runtime.definitions.agents import AgentLike, agent_at
from agents_app.runtime.fibers import jobs
from agents_app.runtime.files import keeping, reading
from agents_app.runtime.process import db

RECEIVED_PREFIX = "email-in:"
QUOTABLE_MAILS = 5


class Receipt(NamedTuple):
    conversation: Address
    accepted: bool
    """False if the conversation had this mail already."""
    automatic: bool


def receive(raw: bytes, *, recipient: str | None = None, partial: bool = False) -> list[Receipt]:
    """`recipient` lists the envelope's. Without it the headers decide, and they leave out blind copies.

    If the list may be `partial`, the addresses of ours in the headers count too.
    """
    if len(raw) > (limit := conf().MAX_EMAIL_BYTES):
        raise EmailTooLarge(f"The email is over the limit of {limit:,} bytes.")
    email = parse(raw)
    envelope = addresses_in(recipient or "")
    if recipient and not envelope:
        raise NoSuchRecipient(f"{recipient[:200]!r} is not an email address.")
    if partial:
        envelope += routing.at_our_domain(email.recipients)
    if not (found := routing.route(email, envelope)):
        if not (tried := recipient or ", ".join(email.recipients)):
            raise NoSuchRecipient("The email names no recipient.")
        raise NoSuchRecipient(f"No conversation takes mail for {tried[:200]!r}.")
    with db.atomic():
        return [
            Receipt(address, _store(agent_at(address), found[address], email.key), found[address].automatic)
            for address in sorted(found)  # In one order, so that two deliveries cannot deadlock.
        ]


def _store(agent: AgentLike, email: Email, key: str) -> bool:
    conversation_pk, _ = creating.ensure(agent)
    copied = ("raw", "message_id", "sender", "recipient", "subject", "automatic")
    fields = {name: getattr(email, name) for name in copied}
    if conf().STORAGE and email.attachments:
        fields.update(raw=b"", file=keeping.add(conversation_pk, email.raw))
    _, created = ReceivedEmail.objects.defer("raw").get_or_create(
        conversation_id=conversation_pk, key=key, defaults=fields
    )
    if email.automatic:
        return created
    # The fiber's key still knows the mail once the raw copy has been deleted.
    return jobs.enqueue(
        agent,
        kind=Kind.EMAIL,
        lane=Kind.EMAIL,
        callback="_handle_email",
        payload=key,
        idempotency_key=RECEIVED_PREFIX + key,
        max_attempts=conf().CALLBACK_ATTEMPTS,
        source=Source.EMAIL,
    ).accepted


def load(address: Address, key: str) -> Email:
    """A stored mail that is about to be handled."""
    stored = ReceivedEmail.objects.filter(**address.filter)
    if (row := stored.filter(key=key).first()) is None:
        raise GiveUp("The email has been deleted.")
    # The last defence against an auto-responder that sets no Auto-Submitted header and ignores ours.
    recent = stored.filter(automatic=False, received_at__gt=timezone.now() - timedelta(hours=1))
    if recent.filter(sender=row.sender, pk__lte=row.pk).count() > (limit := conf().MAX_EMAILS_PER_HOUR):
        raise GiveUp(f"{row.sender} sent more than {limit} emails in an hour, which looks like a mail loop.")
    return replace(parsed(address, row), _sent=_last_sent(address))


def parsed(address: Address, row: ReceivedEmail) -> Email:
    email = parse(raw_of(address, row))
    return replace(email, recipient=row.recipient, sender=row.sender, automatic=row.automatic)


def raw_of(address: Address, row: ReceivedEmail) -> bytes:
    return reading.read(address, row.file) if row.file else bytes(row.raw)


def _last_sent(address: Address) -> tuple[str, ...]:
    deliveries = Fiber.objects.filter(**address.filter, callback="_deliver_email").order_by("-pk")
    return tuple(each["body"] for each in deliveries.values_list("payload", flat=True)[:QUOTABLE_MAILS])
