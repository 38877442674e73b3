"""The part of `Agent` that records work for later: fibers, the queue, workflows and schedules."""

from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

from agents_app.agent.fiber import RunningFiber
from agents_app.agent.handle import Handle
from agents_app.async_variants import async_variant, async_waiting_variant, blocking, waiting_method
from agents_app.models import Fiber, Schedule
from agents_app.models.fiber import FiberQuerySet, Kind
from agents_app.models.schedule import ScheduleQuerySet
from agents_app.runtime.definitions import arguments
from agents_app.runtime.definitions.arguments import Callback
from agents_app.runtime.execution import context
from agents_app.runtime.fibers import jobs, schedule_times, steps
from agents_app.runtime.fibers import schedules as scheduling
from agents_app.runtime.fibers.schedule_times import When
from agents_app.runtime.process import db
from agents_app.runtime.waiting import deadlocks, waits
from agents_app.runtime.waiting.waits import Wait
from agents_app.wire.text import identifier


class BackgroundWork(Handle):
    """A callback is a method of the agent, or its name, and is called as `callback(payload)`."""

    def on_fiber_recovered(self, fiber: Fiber) -> Any:
        """A crash interrupted a fiber from `start_fiber`. Call its `resume` or `resolve`, or leave it."""

    @property
    def fiber(self) -> RunningFiber:
        """In a callback, its own run."""
        run = context.current_run()
        if run is None or run.fiber is None:
            raise RuntimeError("`fiber` is only there while a callback or a hook runs.")
        return RunningFiber(run)

    @property
    def fibers(self) -> FiberQuerySet:
        return Fiber.objects.filter(**self._address.filter).order_by("pk")

    @property
    def schedules(self) -> ScheduleQuerySet:
        return Schedule.objects.filter(**self._address.filter).order_by("pk")

    @waiting_method
    def start_fiber(
        self,
        callback: Callback,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        metadata: Any = None,
        wait_for_completion: bool = False,
    ) -> Wait[Fiber]:
        """Run a callback once. If a crash interrupts it, `on_fiber_recovered` decides what follows."""
        fields = {"idempotency_key": idempotency_key, "metadata": arguments.stored(metadata, "The metadata")}
        if not wait_for_completion:
            return waits.Done(self._enqueue(Kind.JOB, callback, payload, **fields))
        holds_up = deadlocks.refuse_wait_for_fiber()
        fiber = self._enqueue(Kind.JOB, callback, payload, holds_up=holds_up, **fields)
        return waits.for_fiber(self._address, fiber)

    @blocking
    def queue(self, callback: Callback, payload: Any = None, *, retry: int | None = None) -> Fiber:
        """Run a callback after this conversation's earlier items, with `retry` attempts in all."""
        return self._enqueue(
            Kind.QUEUE, callback, payload, lane=Kind.QUEUE, max_attempts=arguments.attempts(retry)
        )

    @blocking
    def run_workflow(
        self, callback: Callback, payload: Any = None, *, idempotency_key: str | None = None
    ) -> Fiber:
        """Run a callback that resumes by itself, and repeats none of its finished `self.fiber.step`s."""
        return self._enqueue(Kind.WORKFLOW, callback, payload, idempotency_key=idempotency_key)

    @blocking
    def send_event(self, fiber_id: str, name: str, payload: Any = None) -> bool:
        """Returns False if the workflow is over, has that event already or has stopped waiting for it."""
        names = identifier(fiber_id, "A fiber's id"), identifier(name, "An event's name")
        return steps.send_event(self._agent, *names, arguments.stored(payload))

    @blocking
    def inspect_fiber(self, fiber_id: str) -> Fiber | None:
        return self.fibers.filter(fiber_id=identifier(fiber_id, "A fiber's id")).first()

    @blocking
    def cancel_fiber(self, fiber_id: str, *, reason: str | None = None) -> bool:
        """Abort a fiber of any kind, for good. Returns whether that changed anything."""
        return db.retry_on_lock_timeout(
            jobs.cancel, self._agent, identifier(fiber_id, "A fiber's id"), reason
        )

    @blocking
    def schedule(
        self,
        when: When,
        callback: Callback,
        payload: Any = None,
        *,
        tz: str | ZoneInfo | None = None,
        name: str | None = None,
        retry: int | None = None,
        grace: float | timedelta | None = None,
    ) -> Schedule:
        """Run a callback after a delay, at an aware datetime or by cron.

        A `name` that is in use is replaced. An occurrence that is later than `grace` is missed, and not run.
        """
        return scheduling.add(
            self._agent,
            schedule_times.timing(when, tz),
            callback,
            payload,
            name=name,
            retry=retry,
            grace=grace,
        )

    @blocking
    def schedule_every(
        self,
        interval: float | timedelta,
        callback: Callback,
        payload: Any = None,
        *,
        name: str | None = None,
        retry: int | None = None,
        grace: float | timedelta | None = None,
    ) -> Schedule:
        return scheduling.add(
            self._agent,
            schedule_times.timing_every(interval),
            callback,
            payload,
            name=name,
            retry=retry,
            grace=grace,
        )

    @blocking
    def cancel_schedule(self, schedule_id: str) -> bool:
        return db.retry_on_lock_timeout(
            scheduling.cancel, self._agent, identifier(schedule_id, "A schedule's id")
        )

    @blocking
    def pause_schedule(self, schedule_id: str) -> bool:
        return scheduling.set_paused(self._agent, identifier(schedule_id, "A schedule's id"), True)

    @blocking
    def resume_schedule(self, schedule_id: str) -> bool:
        """It goes on from its next occurrence. A one-off whose time has passed runs now."""
        return scheduling.set_paused(self._agent, identifier(schedule_id, "A schedule's id"), False)

    astart_fiber = async_waiting_variant(start_fiber)
    aqueue = async_variant(queue)
    arun_workflow = async_variant(run_workflow)
    asend_event = async_variant(send_event)
    ainspect_fiber = async_variant(inspect_fiber)
    acancel_fiber = async_variant(cancel_fiber)
    aschedule = async_variant(schedule)
    aschedule_every = async_variant(schedule_every)
    acancel_schedule = async_variant(cancel_schedule)
    apause_schedule = async_variant(pause_schedule)
    aresume_schedule = async_variant(resume_schedule)

    def _enqueue(self, kind: Kind, callback: Callback, payload: Any, **fields: Any) -> Fiber:
        name = arguments.callback_name(self._agent, callback)
        return jobs.enqueue(
            self._agent, kind=kind, callback=name, payload=arguments.stored(payload), **fields
        )
