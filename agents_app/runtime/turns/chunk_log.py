"""Commits reply chunks and only then publishes them, so clients never see what a crash can lose.

One commit holds the chunks of many turns.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import islice

from agents_app.exceptions import LeaseLost
from agents_app.llm import pacing
from agents_app.models import ChunkBatch, Submission
from agents_app.models.conversation import Address
from agents_app.runtime.execution import bus, heartbeat
from agents_app.runtime.process import db, event_loop, outages
from agents_app.wire.pending import PendingChunks
from agents_app.wire.text import Json

logger = logging.getLogger(__name__)

BACKLOG = 1000  # Unstored chunks at which a turn is made to wait.
MAX_TURNS = 100  # In one commit. Sending their frames then holds the loop for only a few milliseconds.
# From one commit's start to the next, for each turn in it but the first. So the more streams a process has,
# the more text each frame carries.
PAUSE_PER_TURN = 0.00015
# These show nothing new, and the end of the turn usually follows at once. So they wait to share its commit.
CLOSING_CHUNKS = ("text-end", "finish-step", "finish")
CLOSING_WAIT = 0.25


class ChunkLog:
    """Writes one attempt's chunks to the log."""

    def __init__(self, address: Address, submission: Submission, stored: list[str]) -> None:
        assert submission.started_version is not None
        self.address = address
        self.lease = submission.lease
        self.stream = submission.started_version
        self.stored = len(stored)
        self.unstored = PendingChunks(size=sum(map(len, stored)))
        self.committing: list[str] = []
        self._has_text = False
        self._error: BaseException | None = None
        self._committed = asyncio.Event()
        self._writer = _writer()
        self._closing_timer: asyncio.TimerHandle | None = None

    @property
    def length(self) -> int:
        return self.stored + len(self.committing) + len(self.unstored)

    @property
    def should_flush(self) -> bool:
        """The first text is flushed at once, and a fast producer has to wait for the database."""
        return self.unstored.added > BACKLOG or (self.unstored.ends_in_delta and not self._has_text)

    def write(self, chunk: Json) -> None:
        self._raise_if_failed()
        self.unstored.add(chunk)
        if chunk["type"] not in CLOSING_CHUNKS:
            self._writer.schedule(self)
        elif self._closing_timer is None:
            self._closing_timer = asyncio.get_running_loop().call_later(CLOSING_WAIT, self._end_closing_wait)

    async def flush(self) -> None:
        self._has_text |= self.unstored.ends_in_delta
        while (self.unstored or self.committing) and not self._error:
            self._writer.schedule(self, urgent=True)
            self._committed.clear()
            with outages.current().while_waiting():
                await self._committed.wait()
        self._raise_if_failed()

    async def close(self) -> list[str]:
        """Returns the chunks that are not being committed yet. The caller stores them as it ends the turn."""
        rest = self.unstored.take()
        await self.flush()
        return rest

    def committed(self) -> None:
        bodies, self.committing = self.committing, []
        self.stored += len(bodies)
        try:
            bus.publish(self.address, bus.Chunks(self.stream, self.stored - len(bodies), bodies))
        except Exception:  # The caller has other turns to tell.
            logger.exception("Chunks of %s could not be published.", self.address)
        self._committed.set()

    def failed(self, error: BaseException) -> None:
        self._error = error
        self._committed.set()
        if isinstance(error, LeaseLost):
            heartbeat.lost(self.lease.token)

    def to_commit(self) -> bool:
        """Whether there is a batch to commit.

        A failed one is retried unchanged, so a duplicate is detected.
        """
        try:
            self.committing = self.committing or self.unstored.take()
        except Exception as error:  # The caller has other turns to store.
            self.failed(error)
        return bool(self.committing) and not self._error

    def _end_closing_wait(self) -> None:
        self._closing_timer = None
        if self.unstored:
            self._writer.schedule(self)

    def _raise_if_failed(self) -> None:
        if self._error:
            raise self._error


class _Writer:
    """Commits the turns' chunks first come, first served, so that no turn is starved.

    Only a retry runs in a task. Otherwise each token would wait for one to start, and again for it to wake.
    """

    def __init__(self) -> None:
        self._pacer = pacing.pacer()
        self._waiting: dict[ChunkLog, None] = {}
        self._urgent: dict[ChunkLog, None] = {}
        self._running = self._paused = False

    def schedule(self, log: ChunkLog, *, urgent: bool = False) -> None:
        (self._urgent if urgent else self._waiting)[log] = None
        self._start_if_due()

    def _start_if_due(self) -> None:
        if not self._running and (self._urgent or (self._waiting and not self._paused)):
            self._running = True  # What else comes in this iteration of the loop shares the commit.
            asyncio.get_running_loop().call_soon(self._start, context=event_loop.background_context())

    def _start(self) -> None:
        due = {} if self._paused else _take(self._waiting)
        if len(due) > 1:
            self._paused = True
            asyncio.get_running_loop().call_later((len(due) - 1) * PAUSE_PER_TURN, self._end_pause)
        if logs := [log for log in _take(self._urgent) | due if log.to_commit()]:
            self._pacer.hold_reads()
            db.try_statement(_append(logs), partial(self._tried, logs))
        else:
            self._end()

    def _end_pause(self) -> None:
        self._paused = False
        self._start_if_due()

    def _tried(self, logs: list[ChunkLog], stored: set[int] | None) -> None:
        stored = stored or set()
        if others := [log for log in logs if log.lease.pk not in stored]:
            event_loop.spawn(self._retry(others)).add_done_callback(lambda _: self._end())
        else:
            self._end()
        self._publish(logs, stored)

    def _end(self) -> None:
        self._running = False
        self._pacer.allow_reads()
        self._start_if_due()

    def _publish(self, logs: list[ChunkLog], stored: set[int]) -> None:
        for log in logs:
            if log.lease.pk in stored:
                log.committed()
                if log.unstored:
                    self.schedule(log)

    async def _retry(self, logs: list[ChunkLog]) -> None:
        try:
            with outages.waiting_for():
                stored = await db.write_statement(_append(logs))
                others = [log.lease.token for log in logs if log.lease.pk not in stored]
                locked = await db.read(Submission.objects.held_by, others) if others else set()
        except Exception as error:
            await self._retry_each_alone(logs, error)
            return
        self._publish(logs, stored)
        for log in logs:
            if log.lease.token in locked:  # Its row is locked, perhaps by a takeover. Try again shortly.
                asyncio.get_running_loop().call_later(0.01, self.schedule, log)
            elif log.lease.pk not in stored:
                log.failed(LeaseLost(log.lease.pk))

    async def _retry_each_alone(self, logs: list[ChunkLog], error: Exception) -> None:
        if len(logs) == 1:
            logs[0].failed(error)
        else:
            for log in logs:
                await self._retry([log])


def _append(logs: list[ChunkLog]) -> Callable[[], set[int]]:
    return partial(ChunkBatch.append, [(log.lease, log.stored, log.committing) for log in logs])


def _take(queue: dict[ChunkLog, None]) -> dict[ChunkLog, None]:
    return {log: queue.pop(log) for log in list(islice(queue, MAX_TURNS))}


_writer = event_loop.one_per_loop(_Writer)
