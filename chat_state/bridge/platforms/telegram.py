"""Telegram."""

from contextvars import ContextVar
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from chat_sdk import ActionEvent, Message, SlashCommandEvent
from chat_sdk.adapters.telegram.cards import decode_telegram_callback_data
from chat_sdk.shared.markdown_parser import parse_markdown
from django.core.exceptions import ImproperlyConfigured

from agents_app.wire.text import Json
from chat_state.bridge import compat, quotes
from chat_state.bridge.platforms.base import APPROVAL_BUTTONS, Decorator, Platform, Refusal, ThreadMoved

_is_approval_click = ContextVar("is_approval_click", default=False)


class Telegram(Platform):
    PRIVATE_INTERVAL, GROUP_INTERVAL = 1.1, 3.1  # It allows a message a second, and 20 a minute in a group.
    MESSAGE_UPDATES = ("message", "edited_message", "channel_post", "edited_channel_post")

    def check_configuration(self) -> None:
        # In its default mode the adapter starts polling, in every process, if no webhook is set yet.
        if not compat.telegram_uses_signed_webhooks(self.adapter):
            raise ImproperlyConfigured('Give the Telegram adapter mode="webhook" and a secret_token.')

    def prepare_for_inbox(self, required_for_ack: Decorator) -> None:
        self._adjust_updates()
        self._adjust_parsing()
        self._adjust_calls()
        self.adapter.cache_message = lambda message: None  # It would keep every message, for ever.

    def _adjust_updates(self) -> None:
        process = self.adapter.process_update

        def process_update(update: Any, options: Any = None) -> Any:
            click = update.get("callback_query", {})
            for message in (
                click.get("message", {}),
                *(update.get(kind, {}) for kind in self.MESSAGE_UPDATES),
            ):
                # The adapter would acknowledge an album's photos while they are only buffered in memory.
                message.pop("media_group_id", None)
                # In a supergroup any reply has a thread id, but only a topic's can be posted to.
                if not message.get("is_topic_message"):
                    message.pop("message_thread_id", None)
            _is_approval_click.set(
                decode_telegram_callback_data(click.get("data"))["action_id"] in APPROVAL_BUTTONS
            )
            return process(update, options)

        self.adapter.process_update = process_update

    def _adjust_parsing(self) -> None:
        parse = self.adapter.parse_telegram_message

        def parse_message(raw: Any, thread_id: str, content: Any = None) -> Any:
            # A sender can make the Markdown parser hold up the loop, or raise, which is answered with 200.
            message = parse(
                raw, thread_id, content or SimpleNamespace(text=None, formatted=parse_markdown(""))
            )
            # For an anonymous admin or a channel, `from` is a placeholder bot that all of them share.
            if (chat := raw.get("sender_chat")) and not message.author.is_me:
                message.author = self.adapter.to_reaction_actor_author(chat)
                if signature := raw.get("author_signature"):
                    message.author.full_name += f" ({signature})"
            return message

        self.adapter.parse_telegram_message = parse_message

    def _adjust_calls(self) -> None:
        fetch, throw = self.adapter.telegram_fetch, self.adapter.throw_telegram_api_error

        async def telegram_fetch(method: str, payload: Any = None, **options: Any) -> Any:
            # A click is answered only once, and the adapter's empty answer would come before ours.
            if method == "answerCallbackQuery" and _is_approval_click.get() and "text" not in payload:
                return True
            return await fetch(method, payload, **options)

        def throw_error(method: str, status: int, data: Json) -> None:
            if chat_id := (data.get("parameters") or {}).get("migrate_to_chat_id"):
                raise ThreadMoved(self.adapter.name, data.get("description", ""), f"telegram:{chat_id}")
            throw(method, status, data)

        self.adapter.telegram_fetch, self.adapter.throw_telegram_api_error = telegram_fetch, throw_error

    @staticmethod
    def may_have_moved(thread_id: str) -> bool:
        return thread_id.startswith("telegram:-")  # A group.

    def announced_move(self, message: Message) -> tuple[str, str] | None:
        """A group that becomes a supergroup gets a new id. Both chats get a message about it."""
        if new := message.raw.get("migrate_to_chat_id"):
            return message.thread_id, f"telegram:{new}"
        if old := message.raw.get("migrate_from_chat_id"):
            return f"telegram:{old}", message.thread_id
        return None

    async def with_quotes(self, message: Message) -> Message:
        raw = message.raw
        if origin := raw.get("forward_origin"):
            return replace(
                message, text=quotes.block(f"Forwarded from {self._name_of(origin)}", message.text)
            )
        selected = raw.get("quote", {}).get("text")
        if elsewhere := raw.get("external_reply"):  # Of a message in another chat, a bot gets only the quote.
            quoted = replace(
                message, text=selected or "", attachments=self.adapter.extract_attachments(elsewhere)
            )
            return quotes.added(message, f"In reply to {self._name_of(elsewhere['origin'])}", quoted)
        if selected and message.reply_to:
            message = replace(message, reply_to=replace(message.reply_to, text=selected))
        return await super().with_quotes(message)

    def _name_of(self, origin: Json) -> str:
        who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
        return str(self.adapter.chat_display_name(who) or origin.get("sender_user_name", "someone"))

    async def answer_click(self, click: ActionEvent, text: str) -> None:
        answer = {"callback_query_id": click.raw["id"], "text": text[:200]}
        await self.adapter.telegram_fetch("answerCallbackQuery", answer)

    def command_as_message(self, event: SlashCommandEvent) -> Message | None:
        message: Message = self.adapter.parse_message(event.raw)  # Every private chat opens with /start.
        return message

    def edit_interval(self, thread_id: str) -> float | None:
        return self.PRIVATE_INTERVAL if self.adapter.is_dm(thread_id) else self.GROUP_INTERVAL

    def refusal(self, error: Exception) -> Refusal | None:
        if "message is not modified" in str(error):
            return Refusal.UNCHANGED
        return (
            Refusal.TOO_LONG if "too long" in str(error).lower().replace("_", " ") else super().refusal(error)
        )
