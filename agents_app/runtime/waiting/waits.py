"""Waits for turns and fibers. A waiter runs the queue itself if no runner does, so it cannot be starved."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar
from uuid import UUID

from asgiref.sync import async_to_sync
from django.db.models import QuerySet

from agents_app.conf import conf
from agents_app.exceptions import LeaseLost
from agents_app.models import Conversation, Fiber, Status, Submission, ToolCall, prepared
from agents_app.models.conversation import Address
from agents_app.models.fiber import Kind
from agents_app.models.submission import TurnResult
from agents_app.runtime.definitions.abort import Signal, on_abort
from agents_app.runtime.definitions.agents import agent_at
from agents_app.runtime.execution import bus, context, heartbeat, rate_waits, threads
from agents_app.runtime.pacing import pacer
from agents_app.runtime.process import db, dispatch, event_loop, outages, priority
from agents_app.runtime.process.dispatch import TURNS, Queue
from agents_app.runtime.turns import ending
from agents_app.runtime.waiting import deadlocks
from agents_app.runtime.worker import runner, sweep

T = TypeVar("T")


@dataclass
class Wait(Generic[T]):
    """A wait that has not started yet. Sync code calls `block`, and async code awaits it."""

    start: Callable[[], Coroutine[Any, Any, T]]
    inline: bool = field(default_factory=db.is_connection_isolated)

    def block(self) -> T:
        with threads.waiting():
            return async_to_sync(self._inline)() if self.inline else event_loop.run(self.start())

    def __await__(self) -> Generator[Any, None, T]:
        waiting: Awaitable[T] = (
            self._inline() if self.inline else asyncio.wrap_future(event_loop.submit(self.start()))
        )
        with threads.waiting():  # `async_to_sync` may be holding a thread for it.
            return (yield from waiting.__await__())

    async def _inline(self) -> T:
        token = db.inline.set(True)
        try:
            return await self.start()
        finally:
            db.inline.reset(token)


class Done(Wait[T]):
    """A wait that is already over, for a method whose waiting is optional."""

    def __init__(self, result: T) -> None:
        self._result = result

    def block(self) -> T:
        return self._result

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self._result


def for_fiber(address: Address, fiber: Fiber) -> Wait[Fiber]:
    waiter = Waiter(address, fiber.lane)

    def ended() -> Fiber | None:
        fiber.refresh_from_db()
        waiter.is_paused = rate_waits.is_waiting(fiber) if fiber.lease_token else bool(fiber.paused_by)
        return None if fiber.is_open else fiber

    return Wait(partial(waiter.until, ended))


def for_result(
    submission: Submission, *, timeout: float | None = None, signal: Signal | None = None
) -> Wait[TurnResult]:
    address = submission.conversation.address
    if submission.is_open:
        deadlocks.refuse_wait_for_turn(address)
    return Wait(partial(result_of, submission, Waiter(address), timeout=timeout, signal=signal))


def for_stability(address: Address, timeout: float | None) -> Wait[bool]:
    deadlocks.refuse_wait_for_turn(address)
    waiter = Waiter(address)

    def is_stable() -> bool | None:
        where = address.filter
        with db.snapshot():  # An answer closes a pending call and queues a turn in one commit.
            busy = Submission.objects.open().filter(**where).exists()
            return None if busy or ToolCall.objects.awaiting_answer().filter(**where).exists() else True

    async def wait() -> bool:
        try:
            return await waiter.until(is_stable, timeout=timeout)
        except TimeoutError:
            return False

    return Wait(wait)


async def result_of(
    submission: Submission, waiter: "Waiter", *, timeout: float | None = None, signal: Signal | None = None
) -> TurnResult:
    def result() -> TurnResult | None:
        if signal and signal.aborted:
            db.transact(ending.cancel, agent_at(waiter.address), submission.submission_id)
        for paused_by, token in _state_if_open(submission.pk):
            waiter.is_paused, waiter.runs_here = bool(paused_by), heartbeat.is_held_here(token)
            return None
        if (row := Submission.objects.filter(pk=submission.pk).first()) is None:
            return TurnResult(
                request_id=submission.request_id,
                status=Status.ABORTED.value,
                error="The conversation was deleted.",
                message=None,
                continuation=False,
            )
        return row.result

    return await waiter.until(result, timeout=timeout, signal=signal)


@prepared.select
def _state_if_open(submission: int) -> QuerySet[Submission, tuple[str | None, UUID | None]]:
    return Submission.objects.open().filter(pk=submission).values_list("paused_by", "lease_token")


class Waiter:
    """Polls for a condition on the event loop. Create it in the caller, whose context it captures."""

    def __init__(self, address: Address, lane: str = TURNS) -> None:
        self.address = address
        self.is_paused = False
        """Whether what it waits for is waiting for a rate limit."""
        self.runs_here = False
        """Whether this process runs it, and so will tell of its end without a poll."""
        self._lane = lane
        self._in_background = priority.in_background.get()
        self._run = context.current_run()
        self._outage_policy = outages.policy.get()

    async def until(
        self,
        check: Callable[[], T | None],
        *,
        timeout: float | None = None,
        signal: Signal | None = None,
        writes: bool = False,
    ) -> T:
        """Repeat `check`, on a database thread, until it has an answer."""
        priority.in_background.set(self._in_background)
        outages.policy.set(self._outage_policy)
        loop, wake = asyncio.get_running_loop(), asyncio.Event()
        # Outside a worker, let Celery's workers take the work first: this process may exit soon.
        defers = conf().RUNNER == "celery" and dispatch.local_runner is None and not db.inline.get()
        run_here_from = loop.time() + (2 * conf().POLL_SECONDS if defers else 0)
        deadline = None if timeout is None else loop.time() + timeout

        def changed(event: bus.Event) -> None:
            if isinstance(event, bus.Changed):
                wake.set()

        def ran(task: asyncio.Task[None]) -> None:
            if not (task.cancelled() or task.exception()):  # A failure is retried at the pace of the poll.
                wake.set()

        with (
            bus.listening(self.address, changed),
            self._run.stall_timer_paused() if self._run else nullcontext(),
            on_abort(signal or Signal(), partial(loop.call_soon_threadsafe, wake.set)),
            ExitStack() as pause,
        ):
            async with self._recording_wait():
                while True:
                    wake.clear()
                    if (answer := await (db.write if writes else db.read)(check)) is not None:
                        return answer
                    pause.close()
                    if self.is_paused:
                        pause.enter_context(pacer.waiting(self._run))
                    if deadline is not None and loop.time() >= deadline:
                        raise TimeoutError(f"The wait on {self.address} timed out after {timeout} s.")
                    for queue in await db.read(self._queues_to_run, signal):
                        if loop.time() >= run_here_from and (task := runner.current().run_now(queue)):
                            task.add_done_callback(ran)
                    poll = conf().POLL_SECONDS * (2 if self.is_paused or self.runs_here else 0.5)
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(min(loop.time() + poll, deadline or math.inf)):
                            await wake.wait()

    def _queues_to_run(self, signal: Signal | None) -> list[Queue]:
        pk, run = Conversation.objects.pk_at(self.address), self._run
        if run and run.lease and not run.lease.rows.held_by([run.lease.token]):
            if not (signal and signal is run.signal and context.was_cancelled(run.lease)):
                raise LeaseLost(run.lease.pk)
            signal.abort()  # The caller's fiber was cancelled, and passed that on to what it waits for.
            return []
        if run and run.lease and run.kind == "turn" and self._lane == TURNS:
            deadlocks.refuse_cycle(run.lease, pk)
        return sweep.ready_queues_of(pk, [self._lane, Kind.START]) if pk else []

    @asynccontextmanager
    async def _recording_wait(self) -> AsyncIterator[None]:
        """Record which conversation this turn waits for, so that a deadlock between turns can be detected."""
        if not (self._run and self._run.kind == "turn" and self._run.lease and self._lane == TURNS):
            yield
            return
        mine = Submission.objects.filter(lease_token=self._run.lease.token)
        await db.write(mine.update, waits_for=Conversation.objects.at(self.address).values("pk")[:1])
        try:
            yield
        finally:
            await db.write(mine.update, waits_for=None)
