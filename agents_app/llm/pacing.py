"""With many replies streaming, they take turns to be read, and so are read in larger pieces.

A read costs several times what a token does. Reading every token as it came, a busy process would have no
time left to commit them.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from weakref import WeakKeyDictionary

UNPACED_STREAMS = 40
BATCH = 25
PAUSE_PER_READ = 0.0005  # So a process makes at most 2,000 reads a second.
MIN_READS_PER_SECOND = 1000
MAX_COMMIT_WAIT = 0.1  # During an outage the streams must still be read, or they would seem to have stalled.


class Pacer:
    def __init__(self) -> None:
        self._streams = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._committed = asyncio.Event()
        self._committed.set()

    @contextmanager
    def waiting_for_text(self) -> Iterator[asyncio.Future[None] | None]:
        """Counts the stream during the block. If there are many, it must await the future before it reads."""
        self._streams += 1
        try:
            yield self._join_queue() if self._streams > UNPACED_STREAMS else None
        finally:
            self._streams -= 1

    @contextmanager
    def committing(self) -> Iterator[None]:
        """More reads would only take the interpreter from the thread that is storing the last ones."""
        self._committed.clear()
        try:
            yield
        finally:
            self._committed.set()

    def _join_queue(self) -> asyncio.Future[None]:
        self._queue.append(future := asyncio.Future[None]())
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._release(), context=Context())
        return future

    async def _release(self) -> None:
        clock = asyncio.get_running_loop()
        while self._queue:
            started = clock.time()
            await asyncio.sleep(BATCH * PAUSE_PER_READ)
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_COMMIT_WAIT):
                    await self._committed.wait()
            # Or turns that are starting would take nearly all of a busy process from those that stream.
            owed = int((clock.time() - started) * MIN_READS_PER_SECOND)
            for _ in range(min(max(BATCH, owed), len(self._queue))):
                if not (future := self._queue.popleft()).cancelled():
                    future.set_result(None)


_pacers: WeakKeyDictionary[asyncio.AbstractEventLoop, Pacer] = WeakKeyDictionary()


def pacer() -> Pacer:
    """The running loop's."""
    loop = asyncio.get_running_loop()
    return _pacers.get(loop) or _pacers.setdefault(loop, Pacer())
