"""One `Chat` per bot and event loop: an adapter's HTTP client is tied to the loop that first used it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from chat_sdk import Chat

from agents_app.models import Source
from agents_app.models.conversation import Address
from agents_app.runtime.execution import context, user_code
from agents_app.runtime.process import event_loop
from chat_state.bridge import compat, platforms
from chat_state.bridge.bot import Bot

MAX_KEPT = 100  # For each event loop.

Key = tuple[asyncio.AbstractEventLoop, Address]


@dataclass
class _Kept:
    starting: asyncio.Task[Chat]
    credentials: str
    users: int = 0
    is_dropped: bool = False

    @property
    def chat(self) -> Chat | None:
        task = self.starting
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None

    @property
    def is_idle(self) -> bool:
        if self.users or (chat := self.chat) is None:
            return False
        return not any(platforms.of(chat, name).is_listening() for name in chat.webhooks)

    def shut_down_if_unused(self) -> None:
        if self.is_dropped and not self.users and self.chat:
            self.is_dropped = False
            event_loop.spawn(self.chat.shutdown())


_chats: dict[Key, _Kept] = {}
"""The least recently used comes first."""


@asynccontextmanager
async def using(bot: Bot) -> AsyncIterator[Chat]:
    """The bot's started `Chat`, with today's credentials. It is not shut down within the block."""
    with context.running(run_of(bot)):
        credentials = compat.digest_of_credentials(await user_code.call(bot.get_adapters))
    kept = _find_or_start(bot, credentials)
    kept.users += 1
    try:
        yield await asyncio.shield(kept.starting)
    finally:
        kept.users -= 1
        kept.shut_down_if_unused()


def run_of(bot: Bot) -> context.Run:
    """The context for site code that a platform triggers. The turns that it starts are untrusted."""
    return context.Run(agent=bot, kind="request", source=Source.MESSENGER)


def _find_or_start(bot: Bot, credentials: str) -> _Kept:
    key = (asyncio.get_running_loop(), bot._address)
    if key in _chats and _chats[key].credentials != credentials:
        _drop(key)
    if key in _chats:
        _chats[key] = _chats.pop(key)
        return _chats[key]
    _make_room()
    kept = _chats[key] = _Kept(event_loop.spawn(_start(bot)), credentials)

    def started(task: asyncio.Task[Chat]) -> None:
        if kept.chat is None and _chats.get(key) is kept:
            del _chats[key]
        kept.shut_down_if_unused()

    kept.starting.add_done_callback(started)
    return kept


def _make_room() -> None:
    keys, loop = list(_chats), asyncio.get_running_loop()
    for key in keys:
        if key[0].is_closed():
            _chats.pop(key, None)
    ours = [key for key in keys if key[0] is loop]
    if (excess := len(ours) + 1 - MAX_KEPT) > 0:
        for key in [key for key in ours if _chats[key].is_idle][:excess]:
            _drop(key)


def _drop(key: Key) -> None:
    kept = _chats.pop(key)
    kept.is_dropped = True
    kept.shut_down_if_unused()


async def _start(bot: Bot) -> Chat:
    with context.running(run_of(bot)):
        chat: Chat = await user_code.call(bot.create_chat)
    used = [platforms.of(chat, name) for name in chat.webhooks]
    for platform in used:
        platform.check_configuration()
    try:
        async with platforms.calling():
            await chat.initialize()
        for platform in used:
            platform.check_started()
    except Exception:
        await chat.shutdown()
        raise
    return chat


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_chats.clear)
