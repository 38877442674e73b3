"""Slows background work down while a person is waiting for a first token.

Both share this process's interpreter and, on SQLite, its one writer. So only a few background steps reach the
database at a time, and none while a client's turn is starting.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

PAUSE_SECONDS = 0.1  # Also the longest that a background step waits, so that constant chat cannot starve it.

in_background: ContextVar[bool] = ContextVar("in_background", default=False)


_limits: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
_paused_until = 0.0


def pause_background() -> None:
    """Call it when a client has just sent a message."""
    global _paused_until
    _paused_until = time.monotonic() + PAUSE_SECONDS


@asynccontextmanager
async def throttle(width: int) -> AsyncIterator[None]:
    if not in_background.get():
        yield
        return
    async with _limits.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(width)):
        if (pause := _paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        yield
