"""Runs a fiber's callback, and records the outcome."""

import asyncio
from copy import copy
from functools import partial
from typing import Any

from agents_app.conf import conf
from agents_app.exceptions import GiveUp
from agents_app.models import Fiber, Status
from agents_app.models.fiber import STORED_JSON, Kind
from agents_app.models.leases import failure, finish_all
from agents_app.models.submission import TurnResult
from agents_app.runtime.conversations.events import emit
from agents_app.runtime.conversations.locking import lock_conversation, lock_free_conversations
from agents_app.runtime.definitions.abort import Signal
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, error_reports, heartbeat, user_code
from agents_app.runtime.fibers import jobs, steps
from agents_app.runtime.process import batches, db, event_loop, outages
from agents_app.runtime.process.backoff import backoff
from agents_app.telemetry import work

MAX_ATTEMPTS_IN_OUTAGES = 25  # Attempts only count after `outages.SITE_CODE_SECONDS`.
DELIVERY_BACKOFF = {"first": 10, "longest": 3600}  # A mail server's outage lasts minutes, not seconds.


class FiberAttempt:
    def __init__(self, agent: AgentLike, fiber: Fiber) -> None:
        self.agent = agent
        self.fiber = fiber
        self.lease = fiber.lease
        self._signal = Signal()

    async def run(self) -> None:
        with work.attempt(self.agent._address.agent, self.fiber):
            await self._run()

    async def _run(self) -> None:
        fiber = self.fiber
        row = copy(fiber)
        run = context.Run(
            agent=self.agent,
            kind="start" if fiber.kind == Kind.START else "callback",
            source=fiber.source,
            lease=self.lease,
            depth=fiber.depth,
            key=context.key_of(fiber),
            fiber=row,
            signal=self._signal,
        )
        outcome: BaseException | None = None
        try:
            if fiber.kind == Kind.WORKFLOW:
                run.finished_steps = await db.read(steps.finished, fiber)
            with context.running(run), user_code.contained():
                callback = partial(getattr(self.agent, fiber.callback), *await self._arguments(row))
                await user_code.call_within(conf().CALLBACK_TIMEOUT, callback)
        except* steps.Suspended as suspended:  # A task group wraps it.
            outcome = _first(suspended)
            work.ended("suspended")
        except* Exception as failed:
            outcome = _first(failed)
            work.ended(Status.ERROR, outcome)
            error_reports.report(f"{fiber.callback} of {self.agent._address}", outcome)
        heartbeat.releasing(self.lease)
        if outcome is None:
            await batches.write(self, together=_complete, alone=FiberAttempt._end)
        elif await db.write(self._end, outcome) and isinstance(outcome, user_code.TimedOut):
            self._signal.abort()  # Only after the last attempt, or it would abort turns that a retry needs.

    def lose(self, task: asyncio.Task[Any]) -> None:
        event_loop.spawn(self._stop_gracefully(task))

    async def _stop_gracefully(self, task: asyncio.Task[Any]) -> None:
        """Abort the signal only on a cancel. After a handover, the turns that share it must keep running."""
        try:
            if await db.read(context.was_cancelled, self.lease):
                self._signal.abort()
                await asyncio.wait([task], timeout=jobs.CANCEL_GRACE_SECONDS)
        finally:
            task.cancel()

    async def _arguments(self, fiber: Fiber) -> list[Any]:
        # A claim by itself leaves these out, so that corrupt JSON fails only this fiber and not its lane.
        if fiber.get_deferred_fields().intersection(STORED_JSON):
            await db.read(fiber.refresh_from_db, fields=STORED_JSON)
        if fiber.kind == Kind.START:
            return []
        if fiber.kind == Kind.RECOVERY:
            return [
                await db.read(Fiber.objects.get, conversation=fiber.conversation_id, fiber_id=fiber.payload)
            ]
        if fiber.kind == Kind.HOOK:
            return [TurnResult(**fiber.payload, **(fiber.metadata or {}))]
        return [fiber.payload]

    def _end(self, outcome: BaseException | None = None) -> bool:
        fiber = copy(self.fiber)
        with lock_conversation(fiber.conversation_id):
            if isinstance(outcome, steps.Suspended):
                steps.suspend(fiber, outcome.step)
            elif outcome is None:
                fiber.finish(Status.COMPLETED, **failure(""))
            elif outages.is_outage(outcome) and fiber.attempts < MAX_ATTEMPTS_IN_OUTAGES:
                # An outage is not the callback's fault, so it runs again as it would after a crash.
                outages.postpone(fiber, **failure(outcome))
            elif _may_retry(fiber, outcome):
                pause = backoff(
                    fiber.failures + 1, **(DELIVERY_BACKOFF if fiber.kind == Kind.DELIVERY else {})
                )
                if isinstance(outcome, jobs.RetryAfter):
                    pause = max(pause, outcome.seconds)
                fiber.release(
                    retry_in=pause, status=Status.PENDING, failures=fiber.failures + 1, **failure(outcome)
                )
            else:
                fiber.finish(Status.ERROR, failures=fiber.failures + 1, **failure(outcome))
                emit("fiber_failed", self.agent, fiber)
            if not fiber.is_open:
                jobs.notify_waiting_queues(fiber)
            return not fiber.is_open


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _may_retry(fiber: Fiber, error: BaseException) -> bool:
    if fiber.kind == Kind.START:  # Nothing else may run until it has succeeded.
        return True
    return fiber.failures + 1 < fiber.max_attempts and not isinstance(error, GiveUp)


def _complete(attempts: list[FiberAttempt]) -> dict[FiberAttempt, bool]:
    """End attempts that succeeded, as `_end` would one by one."""
    free = lock_free_conversations([attempt.fiber.conversation_id for attempt in attempts])
    fibers = {a: copy(a.fiber) for a in attempts if a.fiber.conversation_id in free}
    finish_all(list(fibers.values()), Status.COMPLETED, **failure(""))
    jobs.notify_waiting_queues(*fibers.values())
    return dict.fromkeys(fibers, True)
