"""Slack."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any

from chat_sdk import Attachment, FetchOptions, Message, StreamOptions

from agents_app.exceptions import GiveUp
from agents_app.wire.text import Json
from chat_state.bridge import compat, quotes
from chat_state.bridge.platforms.base import Decorator, Platform, Refusal


class Slack(Platform):
    INTERVAL = 1.2  # `chat.update` allows some 50 calls a minute.
    EARLIER_MESSAGES = 50
    TOO_LONG = ("msg_too_long", "msg_blocks_too_long")
    # Slack has many errors that no retry cures, and adds to them. These are the others.
    TEMPORARY = (
        *("fatal_error", "internal_error", "request_timeout", "service_unavailable"),
        *("rate_limited", "ratelimited", "message_limit_exceeded", "org_login_required", "team_added_to_org"),
        *("accesslimited", "invalid_auth", "not_authed", "token_expired"),
    )

    def check_started(self) -> None:
        # The adapter would carry on, blind to mentions and to which messages are its own.
        if compat.slack_is_single_workspace(self.adapter) and not self.adapter.bot_user_id:
            raise ConnectionError("Slack's auth.test failed. Check the bot token.")

    def prepare_for_inbox(self, required_for_ack: Decorator) -> None:
        # Waiting for link previews would use two of the three seconds that Slack allows for an answer.
        compat.slack_skip_link_previews(self.adapter)
        # Read as Markdown, 2*3*4 would become 234, and a link would lose its address.
        compat.slack_read_text_with(self.adapter, _typed_on_slack)
        # The adapter answers 200 when it cannot read a workspace's token.
        compat.slack_wrap_installation_lookups(self.adapter, required_for_ack)

    def is_empty(self, message: Message) -> bool:
        return super().is_empty(message) and not _forwarded_in(message)

    async def with_quotes(self, message: Message) -> Message:
        for shared in _forwarded_in(message):
            content = {key: shared[key] for key in ("text", "files", "attachments") if shared.get(key)}
            event = content or {"text": shared.get("fallback") or "…"}
            quoted = await compat.slack_parse_message(self.adapter, event, message.thread_id)
            author = shared.get("author_name") or shared.get("author_subname") or "someone"
            message = quotes.added(message, f"Forwarded from {author}", quoted)
        return message

    @staticmethod
    def has_earlier_messages(thread_id: str, message_id: str) -> bool:
        return thread_id.rpartition(":")[2] not in ("", message_id)

    async def earlier_messages(self, thread_id: str, message: Message) -> tuple[list[Message], bool]:
        options = FetchOptions(direction="forward", limit=self.EARLIER_MESSAGES)
        page = await self.adapter.fetch_messages(thread_id, options)
        earlier = [each for each in page.messages if Decimal(each.id) < Decimal(message.id)]
        is_all = not page.next_cursor or len(earlier) < len(page.messages)
        return [await self.with_quotes(each) for each in earlier], is_all

    def workspace(self) -> Json | None:
        if (found := compat.slack_request_context(self.adapter).get()) is None:
            return None
        return {key: value for key, value in asdict(found).items() if key != "token"}

    @asynccontextmanager
    async def signed_in(self, workspace: Json | None) -> AsyncIterator[None]:
        if compat.slack_is_single_workspace(self.adapter):
            await self.adapter.current_token_async()  # Calls the site's token resolver, if it has one.
            yield
            return
        if workspace is None:
            raise GiveUp("No message has come from this thread, so its Slack workspace is not known.")
        installation = workspace["installation_id"], workspace["is_enterprise_install"]
        if (found := await compat.slack_resolve_token(self.adapter, *installation)) is None:
            raise ConnectionError(f"There is no token for the Slack workspace {installation[0]}.")
        before = compat.slack_request_context(self.adapter).set(replace(found, **workspace))
        try:
            yield
        finally:
            compat.slack_request_context(self.adapter).reset(before)

    def rehydrate(self, attachment: Attachment) -> Attachment:
        # Given a team, the adapter looks for its installation, which a single-workspace bot does not have.
        return super().rehydrate(replace(attachment, fetch_metadata=None))

    def recipient(self, message: Message) -> Json:
        team = message.raw.get("team_id") or message.raw.get("team")
        return {"recipient_user_id": message.author.user_id, "recipient_team_id": team}

    async def stream(self, thread_id: str, pieces: AsyncIterator[str], recipient: Json) -> bool:
        return await self.adapter.stream(thread_id, pieces, StreamOptions(**recipient)) is not None

    def edit_interval(self, thread_id: str) -> float | None:
        return self.INTERVAL

    def length(self, markdown: str) -> int:
        return len(markdown)

    def refusal(self, error: Exception) -> Refusal | None:
        if getattr(error, "code", None) == "invalid_blocks":  # The adapter wraps this one.
            return Refusal.FINAL
        response: Any = getattr(error, "response", None)
        if not isinstance(answer := getattr(response, "data", None), dict):
            return super().refusal(error)
        if (code := answer.get("error")) in self.TOO_LONG:
            return Refusal.TOO_LONG
        return Refusal.FINAL if code and code not in self.TEMPORARY and response.status_code == 200 else None


def _forwarded_in(message: Message) -> list[Json]:
    """A forwarded or linked message comes as an attachment, which the adapter leaves out."""
    attachments = message.raw.get("attachments") or []
    return [each for each in attachments if each.get("is_share") or each.get("is_msg_unfurl")]


def _typed_on_slack(text: str) -> str:
    """Slack escapes three characters, and writes mentions and links as <target|label>."""

    def spelled(token: re.Match[str]) -> str:
        sigil, target, label = token.groups("")
        if sigil:
            return ("#" if sigil == "#" else "@") + (label or target).removeprefix("@")
        if label and target not in (label, f"http://{label}", f"mailto:{label}"):  # Slack links those itself.
            return f"[{label}]({target})"
        return label or target

    text = re.sub(r"<([@#!]?)([^<>|]+)(?:\|([^<>]*))?>", spelled, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
