"""The runner: one per process, whether that is a web server, a Celery worker or a caller that waits."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError, InterfaceError

from agents_app.conf import conf
from agents_app.exceptions import LeaseLost, UnknownAgent
from agents_app.models import Conversation
from agents_app.runtime.execution import error_reports, heartbeat, lease_expiry, threads
from agents_app.runtime.fibers import claiming, due_schedules, fiber_attempt
from agents_app.runtime.pacing import keeper
from agents_app.runtime.process import compat, db, dispatch, event_loop, group_commit, outages, priority
from agents_app.runtime.process.dispatch import TURNS, Queue
from agents_app.runtime.tools import pending_calls
from agents_app.runtime.turns import ending, sends, starting
from agents_app.runtime.turns.attempt import Attempt
from agents_app.runtime.worker import beat, fairness, health, maintenance, sweep
from agents_app.runtime.worker.slots import Slots, live_slots

logger = logging.getLogger(__name__)

SWEEP_GAP = 0.05
HAND_OVER_SECONDS = 5
# Not the row's fault. A wrong schema, in the middle of a deploy, is a DatabaseError too.
TRANSIENT_ERRORS = (DatabaseError, InterfaceError, Conversation.DoesNotExist, UnknownAgent)

Job = Attempt | fiber_attempt.FiberAttempt

_runners: WeakKeyDictionary[asyncio.AbstractEventLoop, "Runner"] = WeakKeyDictionary()


def current() -> "Runner":
    """The running loop's runner. Outside tests, a process has only one."""
    loop = asyncio.get_running_loop()
    if loop not in _runners:
        _runners[loop] = Runner()
    return _runners[loop]


def reserve_live_turn() -> bool:
    """Reserve a slot to run a client's turn in this web process. If True, the caller must `follow_up`."""
    return (conf().RUNNER == "embedded" or conf().LIVE_TURNS_IN_WEB) and live_slots.take()


def follow_up(receipt: sends.Receipt | None) -> None:
    """Run the turn that a client's request claimed, or free its slot. A refused request has no receipt."""
    if receipt and receipt.claim:
        current().adopt(receipt.claim).add_done_callback(current().free_live_slot)
        return
    current().free_live_slot()
    if receipt and receipt.submission and receipt.starts_in:
        run_next = partial(current().run_next, Queue(receipt.submission.conversation_id), urgent=True)
        asyncio.get_running_loop().call_later(receipt.starts_in, run_next)


class Runner:
    def __init__(self) -> None:
        self.stopping = False
        self._tasks: dict[Queue, set[asyncio.Task[None]]] = {}
        self._slots = Slots()
        self._again: dict[Queue, bool] = {}  # Queues notified while running here, and whether urgently.
        self._rotation = fairness.Rotation()
        self._behind = False  # Work may be waiting for a slot, so only sweeps give slots out.
        self._at_limit = False  # A conversation may have more work than it is given slots for.
        self._started_since_sweep = 0
        self._sweep_now = asyncio.Event()
        self._half_free = asyncio.Event()
        self._schedules_due = asyncio.Event()
        self._periodic: list[asyncio.Task[None]] = []  # Empty unless it serves.

    @property
    def tasks(self) -> set[asyncio.Task[None]]:
        return {task for queue in self._tasks.values() for task in queue}

    def serve(self) -> None:
        """Take work from notices and sweeps, until `stop`."""
        if not self._periodic:
            self.stopping = False
            self._periodic = [event_loop.spawn(work) for work in self._periodic_work()]
            dispatch.local_runner = self.notify

    def stop_serving(self) -> None:
        """From now on, start only the work that somebody in this process waits for."""
        if self._periodic:
            dispatch.local_runner = None
            for task in self._periodic:
                task.cancel()
            self._periodic, live_slots.queued = [], False

    async def stop(self) -> None:
        """Take no more work, let what is running finish for a while, and hand the rest over."""
        self.stopping = True
        self.stop_serving()
        if tasks := {*self.tasks, *threads.requests_in_flight()}:
            _, unfinished = await asyncio.wait(tasks, timeout=conf().SHUTDOWN_SECONDS)
            if unfinished:
                await asyncio.wait(
                    [event_loop.spawn(db.read(heartbeat.hand_over))], timeout=HAND_OVER_SECONDS
                )
                await asyncio.wait(unfinished, timeout=1)

    def notify(self, queue: Queue, urgent: bool) -> bool:
        """Notify this runner from any thread. Returns whether there is no need to tell other runners."""
        event_loop.call_soon(partial(self.run_next, queue, urgent=urgent))
        return urgent or queue in self._tasks or self._slots.has_room_for(queue.conversation)

    def run_next(self, queue: Queue, *, urgent: bool = False) -> None:
        """Run the queue's next job, if there is one and a slot is free. Urgent work has its own slots."""
        if self.stopping:
            return
        if queue in self._tasks:
            self._again[queue] = urgent or self._again.get(queue, False)
        elif urgent and live_slots.take():
            work = self._claim_and_run(queue, urgent=True)
            self._start(queue, work, slots=0).add_done_callback(self.free_live_slot)
        elif urgent:
            live_slots.queued = bool(self._periodic)
        elif self._behind and self._periodic:
            if self._slots.free:
                self._sweep_now.set()
        elif self._take_slot(queue):
            self._behind = not self._slots.free
            self._started_since_sweep += 1
            if self._started_since_sweep >= conf().CONCURRENCY:  # Others' work may have come with no notice.
                self._sweep_now.set()

    def _take_slot(self, queue: Queue) -> bool:
        if has_room := self._slots.has_room_for(queue.conversation):
            self._start(queue, self._claim_and_run(queue, urgent=False), slots=1)
        else:
            self._at_limit = True
        return has_room

    def run_now(self, queue: Queue) -> asyncio.Task[None] | None:
        """Run a queue for a caller that waits on it. This takes no slot: the caller may hold the last one."""
        if self.stopping:
            return None
        if queue in self._tasks:
            self._again[queue] = True
            return next(iter(self._tasks[queue]))
        return self._start(
            queue, self._claim_and_run(queue, urgent=not priority.in_background.get()), slots=0
        )

    def free_live_slot(self, task: object = None) -> None:
        live_slots.give_back()
        if live_slots.queued:
            self._sweep_now.set()

    def adopt(self, claim: starting.Claim) -> asyncio.Task[None]:
        """Run a turn that was claimed elsewhere in this process."""
        return self._start(Queue(claim.submission.conversation_id), _run(Attempt(claim)), slots=0)

    def _start(self, queue: Queue, work: Coroutine[Any, Any, None], *, slots: int) -> asyncio.Task[None]:
        task = event_loop.spawn(work)
        self._tasks.setdefault(queue, set()).add(task)
        self._slots.add(queue.conversation, slots)
        task.add_done_callback(partial(self._ended, queue, slots))
        return task

    def _ended(self, queue: Queue, slots: int, task: asyncio.Task[None]) -> None:
        self._slots.add(queue.conversation, -slots)
        self._tasks[queue].discard(task)
        if not self._tasks[queue]:
            del self._tasks[queue]
        if self._behind or self._at_limit:
            self._sweep_now.set()
        if self._slots.free >= self._slots.taken:
            self._half_free.set()
        urgent = self._again.pop(queue, None)
        self._rotation.release(queue, has_more=urgent is False and self._behind)
        if self._periodic and urgent is not None:
            self.run_next(queue, urgent=urgent)

    async def _claim_and_run(self, queue: Queue, *, urgent: bool) -> None:
        priority.in_background.set(not urgent)
        with suppress(Conversation.DoesNotExist, UnknownAgent):  # Deleted; or not deployed here yet.
            job = await (_claim_turn(queue.conversation) if queue.lane == TURNS else claiming.claim(queue))
            if job:
                if not urgent:
                    self._rotation.hold(
                        queue, (job.submission if isinstance(job, Attempt) else job.fiber).share
                    )
                await _run(job)

    def _periodic_work(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self._sweep_forever(),
            self._fire_schedules_forever(),
            maintenance.run_forever(),
            keeper.run_forever(),
            health.report_alive_forever(),
            lease_expiry.watch_holders_forever(),
        ]

    async def _sweep_forever(self) -> None:
        clock, next_poll = asyncio.get_running_loop(), 0.0
        while True:
            self._sweep_now.clear()
            if is_poll := clock.time() >= next_poll:
                self._rotation.start_thorough_round()
            try:
                await self._sweep()
            except Exception:
                logger.exception("A sweep failed.")
            if is_poll:
                next_poll = clock.time() + conf().POLL_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_poll):
                    await self._sweep_now.wait()
                if self._slots.free < self._slots.taken:  # Let slots come free, so that one sweep fills many.
                    self._half_free.clear()
                    async with asyncio.timeout(SWEEP_GAP):
                        await self._half_free.wait()

    async def _sweep(self) -> None:
        left_out, self._started_since_sweep = self._slots.conversations_at_limit(), 0
        search = self._rotation.search(left_out) if self._slots.free else None
        due = await db.read(
            sweep.find,
            search,
            live_limit=1 << (conf().CONCURRENCY + len(self._tasks)).bit_length(),  # Each is compiled anew.
            schedules=conf().RUNNER == "embedded" or beat.has_ticked_lately(),
        )
        live_slots.queued = False
        for queue in due.live:
            if queue not in self._tasks:
                self.run_next(queue, urgent=True)
        if search:
            self._at_limit = bool(left_out)
            self._fill_slots(due.pages, live=set(due.live))
        if due.schedules:
            self._schedules_due.set()
        for call_pk in due.expired_calls:
            await _expire(call_pk)

    def _fill_slots(self, pages: list[fairness.Page], *, live: set[Queue]) -> None:
        """Live turns have slots of their own, and wait for those."""
        started = []
        for ready in self._rotation.in_order(pages):
            is_waiting = ready.queue not in self._tasks and ready.queue not in live
            if is_waiting and self._slots.free and self._take_slot(ready.queue):
                self._rotation.hold(ready.queue, ready.share)
                started.append(ready)
        search_on = self._rotation.advance(pages, started, slots_left=bool(self._slots.free))
        self._behind = search_on or not self._slots.free
        if search_on:
            self._sweep_now.set()

    async def _fire_schedules_forever(self) -> None:
        """Beside the sweep and without waiting for slots, so that a crowd of schedules hides no share's."""
        priority.in_background.set(True)
        while await self._schedules_due.wait():
            try:
                while await db.write(due_schedules.fire_batch):
                    self._sweep_now.set()
            except Exception:
                logger.exception("Schedules could not be fired.")
            self._schedules_due.clear()


async def _claim_turn(conversation_pk: int) -> Attempt | None:
    try:
        claim = await group_commit.write(partial(starting.claim, conversation_pk))
    except TRANSIENT_ERRORS:
        raise
    except Exception as error:
        error_reports.report("Starting a turn", error)
        await db.write(ending.fail_unclaimable, conversation_pk, error)
        return None
    return Attempt(claim) if claim else None


async def _expire(call_pk: int) -> None:
    try:
        await db.write(pending_calls.expire, call_pk)
    except TRANSIENT_ERRORS:
        raise
    except Exception as error:
        logger.exception("A pending call could not be expired.")
        await db.write(pending_calls.force_expire, call_pk, error)


async def _run(job: Job) -> None:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None
    with (
        heartbeat.holding(job.lease, lambda: loop.call_soon_threadsafe(job.lose, task)),
        suppress(LeaseLost, Conversation.DoesNotExist),
        outages.waiting_for(),
    ):
        await job.run()


def _finish_before_exit() -> None:
    """Finish the turns that a waiting script is running. This is called before thread pools shut down."""
    for loop, runner in list(_runners.items()):
        if runner.tasks and not runner.stopping and event_loop.is_own_thread(loop):
            event_loop.submit(runner.stop()).result()


compat.before_executors_stop(_finish_before_exit)
