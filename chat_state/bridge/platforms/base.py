"""A platform of which nothing special is known."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from chat_sdk import ActionEvent, Attachment, Message, SlashCommandEvent
from chat_sdk.shared import errors
from chat_sdk.shared.markdown_parser import parse_markdown

from agents_app.wire.text import Json
from chat_state.bridge import quotes

APPROVE, DENY = APPROVAL_BUTTONS = ("agents:approve", "agents:deny")

# Slack's 12,000 leaves room for the mentions that its adapter spells out.
MESSAGE_LIMITS = {"discord": 2000, "messenger": 2000, "slack": 11_000, "twilio": 1600}
DEFAULT_LIMIT = 4000

Decorator = Callable[[Any], Any]


class Refusal(Enum):
    UNCHANGED = auto()
    TOO_LONG = auto()
    FINAL = auto()


class ThreadMoved(errors.ValidationError):
    """The platform has given the thread another id. To a site's own handlers it is the SDK's usual error."""

    def __init__(self, adapter: str, message: str, thread_id: str) -> None:
        super().__init__(adapter, message)
        self.thread_id = thread_id


class Platform:
    """Works with any adapter: replies are posted whole, since not every platform can edit."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter
        self.limit = MESSAGE_LIMITS.get(adapter.name, DEFAULT_LIMIT)

    def check_configuration(self) -> None:
        pass

    def check_started(self) -> None:
        pass

    @staticmethod
    def may_have_moved(thread_id: str) -> bool:
        """Whether the thread may once have had another id."""
        return False

    def is_listening(self) -> bool:
        """Whether the adapter receives messages over a connection of its own."""
        return any(getattr(self.adapter, name, False) is True for name in ("is_polling", "is_socket_mode"))

    def prepare_for_inbox(self, required_for_ack: Decorator) -> None:
        """If a coroutine function wrapped in `required_for_ack` raises, the request is not acknowledged."""

    def command_as_message(self, event: SlashCommandEvent) -> Message | None:
        return None

    def announced_move(self, message: Message) -> tuple[str, str] | None:
        """A thread's old and new ids, if the message says that it has moved."""
        return None

    def is_empty(self, message: Message) -> bool:
        return quotes.is_empty(message)

    async def with_quotes(self, message: Message) -> Message:
        """The message as the model is shown it: with what it replies to or forwards."""
        if (replied := message.reply_to) is None:
            return message
        shown = replace(replied, text=quotes.shortened(replied.text))
        return quotes.added(message, f"In reply to {quotes.speaker(replied)}", shown)

    @staticmethod
    def has_earlier_messages(thread_id: str, message_id: str) -> bool:
        """Whether the message is a reply in a thread that `earlier_messages` can read."""
        return False

    async def earlier_messages(self, thread_id: str, message: Message) -> tuple[list[Message], bool]:
        """How the thread began, and whether that is all that was said before this message."""
        return [], True

    async def answer_click(self, click: ActionEvent, text: str) -> None:
        """Show the text only to the person who clicked, if the platform can."""
        if post := getattr(self.adapter, "post_ephemeral", None):
            await post(click.thread_id, click.user.user_id, text)

    def workspace(self) -> Json | None:
        """While a webhook is handled: how a worker can find its credentials again. No secret is in it."""
        return None

    @asynccontextmanager
    async def signed_in(self, workspace: Json | None) -> AsyncIterator[None]:
        yield

    def rehydrate(self, attachment: Attachment) -> Attachment:
        restore = getattr(self.adapter, "rehydrate_attachment", None)
        return restore(attachment) if restore else attachment

    def recipient(self, message: Message) -> Json:
        """What `stream` needs to know of the person who is answered."""
        return {}

    async def stream(self, thread_id: str, pieces: AsyncIterator[str], recipient: Json) -> bool:
        """Use the platform's own streaming. Returns False, with no piece taken, if there is none here."""
        return False

    def edit_interval(self, thread_id: str) -> float | None:
        """Seconds between writes to a thread, if a reply is to grow there by edits."""
        return None

    def length(self, markdown: str) -> int:
        """Adapters silently cut what is too long once they have escaped it and drawn its tables."""
        try:
            return max(_units(markdown), _units(self.adapter.render_formatted(parse_markdown(markdown))))
        except RecursionError:  # Lists within lists. A shorter page has fewer.
            return self.limit + 1

    def refusal(self, error: Exception) -> Refusal | None:
        """None if the same call may succeed later. Wrong credentials may: someone will put them right."""
        if isinstance(error, ThreadMoved):
            return None
        if isinstance(error, errors.ValidationError | errors.AdapterPermissionError):
            return Refusal.FINAL
        return Refusal.TOO_LONG if isinstance(error, RecursionError) else None


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
