"""What a site subclasses to make a bot."""

import inspect
from typing import Any, Self

from chat_sdk import Chat, Message

from agents_app.agent import Agent
from agents_app.async_variants import async_variant, blocking
from agents_app.exceptions import GiveUp
from agents_app.models import Submission, ToolCall
from agents_app.runtime.definitions.tools import Tool
from agents_app.runtime.execution import user_code
from agents_app.wire.text import Json
from chat_state.adapter import create_chat_sdk_state
from chat_state.bridge import approvals, chats, inbox, posting, replies, threads
from chat_state.bridge.intake import InboxChat


class MessengerAgent(Agent):
    """A bot. Each of its threads is a child conversation of the same class."""

    abstract = True

    burst_seconds: float = 0.5
    """How long a thread must be quiet before its waiting messages become one turn."""
    apology: str = "Sorry, something went wrong. Please try again."
    """Posted when a turn fails."""

    def get_adapters(self) -> Any:
        """A list of new Chat SDK adapters, one for each platform that the bot is on."""
        return []

    def should_reply(self, message: Message) -> Any:
        """Asked of the bot before a message is stored. `is_mention` covers all ways of addressing it."""
        return bool(message.is_mention) and message.author.is_bot is not True

    def get_messenger_user(self, platform: str, user_id: str) -> Any:
        """The site's user for a platform's, or None. Override it to have approvals asked with buttons."""
        return None

    def get_messenger_tenant(self, message: Message, installation_id: str | None) -> Any:
        """The tenant for the message's thread, if that has none yet. By default, threads have the bot's."""
        return None

    @blocking
    def create_chat(self) -> Any:
        """Build the bot's `Chat`. Add handlers to this one, or return your own to do without the bridge."""
        return InboxChat(self, user_code.call_blocking(self.get_adapters), create_chat_sdk_state(self))

    async def aget_chat(self) -> Chat:
        """The bot's `Chat` for the running event loop, started."""
        async with chats.using(await async_variant(self._bot_itself)()) as chat:
            return chat

    @blocking
    def for_thread(self, thread_id: str) -> Self:
        """The conversation of one of this bot's threads. Its replies are posted there."""
        bot = self._bot_itself()
        return bot.sub_agent(type(self), threads.name_for(bot, thread_id))

    async def afor_thread(self, thread_id: str) -> Self:
        return await async_variant(self.for_thread)(thread_id)

    def _bot_itself(self) -> "MessengerAgent":
        bot = self.parent if threads.is_thread(self) else self
        if not isinstance(bot, MessengerAgent):
            raise GiveUp(f"{self!r} is named like a thread, and belongs to no bot. Use for_thread().")
        return bot

    def _turn_began(self, submission: Submission) -> None:
        if threads.is_thread(self):
            replies.record(self, submission)

    def _deliver_staff_reply(self, message_id: str, name: str, text: str) -> None:
        if threads.is_thread(self):
            replies.record_from_staff(self, message_id, name, text)
        else:
            super()._deliver_staff_reply(message_id, name, text)

    def _approval_changed(self, call: ToolCall) -> None:
        if threads.is_thread(self) and self._has_messenger_users():
            approvals.record(self, call)

    def _is_sender(self, submission: Submission, user: Any) -> bool:
        return approvals.is_sender(self, submission, user)

    def _has_messenger_users(self) -> bool:
        return self._has_messenger_hook("get_messenger_user")

    def _has_messenger_hook(self, name: str) -> bool:
        hook = inspect.getattr_static(self, name)  # A bot's tool may have the same name.
        return hook is not vars(MessengerAgent)[name] and not isinstance(hook, Tool)

    async def _show_approval(self, payload: Json) -> None:
        await approvals.show(self, payload)

    async def _take_messages(self, payload: Json) -> None:
        await inbox.take(self)

    async def _post_reply(self, payload: Json) -> None:
        await posting.deliver(self, replies.GrowingText(self, payload))

    async def _post_staff_reply(self, payload: Json) -> None:
        await posting.deliver(self, replies.WholeText(payload["text"]))
