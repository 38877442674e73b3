"""With many replies streaming, they take turns to be read, and so are read in larger pieces.

A read costs several times what a token does. Reading every token as it came, a busy process would have no
time left to commit them.
"""

import asyncio
from collections import deque
from contextlib import suppress
from contextvars import Context
from weakref import WeakKeyDictionary

UNPACED_STREAMS = 40
BATCH = 50
READS_PER_SECOND = 2000
# The process reads faster, up to the limit, if a stream would otherwise wait longer than this.
LONGEST_GAP = 0.1
MAX_READS_PER_SECOND = 5000
MIN_READS_PER_SECOND = 1000
MAX_COMMIT_WAIT = 0.1  # During an outage the streams must still be read, or they would seem to have stalled.


class Pacer:
    def __init__(self) -> None:
        self._streams = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._committed = asyncio.Event()
        self._committed.set()

    @property
    def reads_per_second(self) -> float:
        return min(max(READS_PER_SECOND, self._streams / LONGEST_GAP), MAX_READS_PER_SECOND)

    @property
    def paced_streams(self) -> int:
        return max(self._streams - UNPACED_STREAMS, 0)

    def join(self) -> asyncio.Future[None] | None:
        """Counts a stream that waits for text, until `leave`. Among many, it must await the future."""
        self._streams += 1
        if not self.paced_streams:
            return None
        self._queue.append(future := asyncio.Future[None]())
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._release(), context=Context())
        return future

    def leave(self) -> None:
        self._streams -= 1

    def hold_reads(self) -> None:
        """During a commit. More reads would only take the interpreter from the thread that is storing."""
        self._committed.clear()

    def allow_reads(self) -> None:
        self._committed.set()

    async def _release(self) -> None:
        clock = asyncio.get_running_loop()
        released = clock.time()
        while self._queue:
            await asyncio.sleep(released + BATCH / self.reads_per_second - clock.time())
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_COMMIT_WAIT):
                    await self._committed.wait()
            earlier, released = released, clock.time()
            # Or turns that are starting would take nearly all of a busy process from those that stream.
            owed = int((released - earlier) * MIN_READS_PER_SECOND)
            for _ in range(min(max(BATCH, owed), len(self._queue))):
                if not (future := self._queue.popleft()).cancelled():
                    future.set_result(None)


_pacers: WeakKeyDictionary[asyncio.AbstractEventLoop, Pacer] = WeakKeyDictionary()


def pacer() -> Pacer:
    """The running loop's."""
    loop = asyncio.get_running_loop()
    return _pacers.get(loop) or _pacers.setdefault(loop, Pacer())
