"""Notices that an attempt has been silent for `STALL_SECONDS`."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context

from agents_app.conf import conf


class Stalled(Exception):
    pass


class StallTimer:
    """Each token resets it, so a reset only notes the time, and one timer checks that."""

    _timer: asyncio.TimerHandle

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pauses = 0
        self.reset()

    def reset(self) -> None:
        self._silent_since = self._loop.time()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a wait that is not the model's silence, as while a tool runs."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.reset()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Cancels the block when the time is up, and raises `Stalled`."""
        timeout = asyncio.timeout(None)
        self._check_in(conf().STALL_SECONDS, timeout)
        try:
            async with timeout:
                yield
        except TimeoutError:
            if timeout.expired():
                raise Stalled from None
            raise
        finally:
            self._timer.cancel()

    def _check_in(self, seconds: float, timeout: asyncio.Timeout) -> None:
        # The turn's context refers to this object, and a cycle would wait for the garbage collector.
        self._timer = self._loop.call_later(seconds, self._check, timeout, context=Context())

    def _check(self, timeout: asyncio.Timeout) -> None:
        silence = 0 if self._pauses else self._loop.time() - self._silent_since
        if (left := conf().STALL_SECONDS - silence) > 0:
            self._check_in(left, timeout)
        else:
            timeout.reschedule(0)
