"""`self.fiber`: a callback's handle on its own run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from agents_app.async_variants import async_variant, blocking
from agents_app.exceptions import InvalidInput, StepFailed
from agents_app.models import FiberStep
from agents_app.models.fiber import Kind
from agents_app.models.fiber_step import Outcome, StepKind
from agents_app.runtime.definitions import arguments
from agents_app.runtime.definitions.abort import Signal
from agents_app.runtime.execution import context, user_code
from agents_app.runtime.fibers import steps
from agents_app.runtime.process import db
from agents_app.wire.text import identifier


class RunningFiber:
    def __init__(self, run: context.Run) -> None:
        assert run.fiber is not None
        assert run.signal is not None
        self._run = run
        self._row = run.fiber
        self.fiber_id: str = run.fiber.fiber_id
        self.attempt: int = run.fiber.attempts
        self.due_at: datetime | None = run.fiber.due_at
        """For a schedule's run, which occurrence it is."""
        self.signal: Signal = run.signal
        """Aborted when the fiber is cancelled."""

    @property
    def snapshot(self) -> Any:
        """The data that was last passed to `stash`.

        After a crash the callback starts again. Read this at the start to skip what is done: a callback that
        reads it is assumed to continue from that stash.
        """
        if self._run.stashes == 0 < self._row.stashes:
            self._move_to_stash(self._row.stashes)
        return self._row.snapshot

    @property
    def metadata(self) -> Any:
        return self._row.metadata

    @blocking
    def stash(self, data: Any) -> None:
        """Store a snapshot, in the current transaction."""
        snapshot, stashes = arguments.stored(data, "A snapshot"), self._run.stashes
        if not (0 < stashes == self._row.stashes and snapshot == self._row.snapshot):
            db.retrying(self._row.change, snapshot=snapshot, stashes=stashes + 1, interruptions=0)
            self._move_to_stash(stashes + 1)

    @blocking
    def step(self, name: str, function: Callable[[], Any], *, retry: int | None = None) -> Any:
        """Call `function` and store its JSON result, unless an earlier run of the workflow has."""
        attempts = arguments.attempts(retry)
        _refuse_in_transaction()
        with self._entering(StepKind.STEP, name) as step:
            if step is None:
                try:
                    with context.running(self._run.for_step(name)):
                        value = arguments.stored(user_code.call_blocking(function), f"The result of {name!r}")
                except Exception as error:
                    step = steps.record_failure(self._row, name, error, attempts)
                else:
                    step = steps.record_result(self._row, name, value)
        return _value(step)

    async def astep(self, name: str, function: Callable[[], Any], *, retry: int | None = None) -> Any:
        # Not made with `async_variant`, because an async step must stay on the event loop.
        attempts = arguments.attempts(retry)
        with self._entering(StepKind.STEP, name) as step:
            if step is None:
                try:
                    with context.running(self._run.for_step(name)):
                        value = arguments.stored(await user_code.call(function), f"The result of {name!r}")
                except Exception as error:
                    step = await async_variant(steps.record_failure)(self._row, name, error, attempts)
                else:
                    step = await async_variant(steps.record_result)(self._row, name, value)
        return _value(step)

    @blocking
    def sleep(self, name: str, seconds: float | timedelta) -> None:
        self._wait(StepKind.SLEEP, name, arguments.seconds(seconds, "A sleep"))

    @blocking
    def wait_for_event(self, name: str, *, timeout: float | timedelta | None = None) -> Any:
        """The payload that `send_event` gave, before now or later. Raises `TimeoutError` if none came."""
        limit = None if timeout is None else arguments.seconds(timeout, "A timeout")
        event = self._wait(StepKind.EVENT, name, limit)
        if event.outcome == Outcome.FAILED:
            raise TimeoutError(f"The event {name!r} did not come in time.")
        return event.value

    astash = async_variant(stash)
    asleep = async_variant(sleep)
    await_for_event = async_variant(wait_for_event)

    def _wait(self, kind: StepKind, name: str, seconds: float | None) -> FiberStep:
        _refuse_in_transaction()
        with self._entering(kind, name) as step:
            return step or steps.wait(self._row, kind, name, seconds)

    def _move_to_stash(self, stashes: int) -> None:
        """Key the work that the callback starts by its last stash. Workflows always rerun from the start."""
        self._run.stashes = stashes
        if self._row.kind != Kind.WORKFLOW:
            self._run.rekey(context.key_of(self._row, stashes))

    @contextmanager
    def _entering(self, kind: StepKind, name: str) -> Iterator[FiberStep | None]:
        """Gives the step, if an earlier run of the workflow finished it."""
        run = self._run
        if self._row.kind != Kind.WORKFLOW:
            raise InvalidInput("Steps, sleeps and events are for callbacks started by run_workflow().")
        if (kind, identifier(name, f"A {kind}'s name")) in run.steps_met:
            raise InvalidInput(f"The {kind} {name!r} comes twice in this workflow. Give each its own name.")
        if run.steps_under_way:  # If one of them suspended the workflow, the other would be cut off.
            raise InvalidInput(f"{name!r} began during {run.steps_under_way[0]!r}. Steps go one at a time.")
        run.steps_met.add((kind, name))
        run.steps_under_way.append(name)
        try:
            yield run.finished_steps.pop((kind, name), None)
        finally:
            run.steps_under_way.remove(name)


def _refuse_in_transaction() -> None:
    if db.in_transaction():
        raise InvalidInput("A rollback would make the workflow forget. Open the transaction inside the step.")


def _value(step: FiberStep) -> Any:
    if step.outcome == Outcome.FAILED:
        raise StepFailed(f"The step {step.name!r} failed {step.failures} time(s): {step.error}")
    return step.value
