"""What the bridge needs to know about each platform, and how it adjusts that platform's adapter."""

import asyncio
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from chat_sdk import Chat

from chat_state.bridge.platforms.base import Platform
from chat_state.bridge.platforms.slack import Slack
from chat_state.bridge.platforms.telegram import Telegram

TIMEOUT_SECONDS = 60

SEEN_MARKERS = ("telegram:webhook-update:", "slack:event-delivered:")
"""State keys that adapters write before a message is handled, and for which they ignore its redelivery."""

_BY_NAME: dict[str, type[Platform]] = {"slack": Slack, "telegram": Telegram}


def class_for(name_or_thread_id: str) -> type[Platform]:
    return _BY_NAME.get(name_or_thread_id.partition(":")[0], Platform)


def of(chat: Chat, name: str) -> Platform:
    return class_for(name)(chat.get_adapter(name))


@asynccontextmanager
async def calling() -> AsyncIterator[None]:
    """Put a timeout on a platform call, and keep Telegram's URLs, which hold the token, out of errors."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # Error reports show local variables.
        raise error from None  # Its cause may quote the address.
