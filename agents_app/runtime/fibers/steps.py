"""Stores a workflow's steps. It runs from the start each time it resumes, and finished steps are skipped."""

from functools import cache, partial
from typing import Any

from django.db import connections
from django.db.models import QuerySet
from django.db.models.functions import Now

from agents_app.exceptions import GiveUp, InvalidInput
from agents_app.models import Conversation, Fiber, FiberStep, Status, prepared, sql
from agents_app.models.base import alias, from_now
from agents_app.models.fiber import Kind
from agents_app.models.fiber_step import Outcome, StepKind
from agents_app.models.leases import failure
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions import arguments
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import error_reports
from agents_app.runtime.process import db, dispatch, outages
from agents_app.runtime.process.backoff import backoff


class Suspended(BaseException):
    """Unwinds a workflow that has to wait, so that it holds no worker meanwhile."""

    def __init__(self, step: FiberStep) -> None:
        self.step = step


def finished(fiber: Fiber) -> dict[tuple[str, str], FiberStep]:
    """The finished steps by kind and name, read in one query instead of one for each step."""
    return {(step.kind, step.name): step for step in _finished(fiber.pk)}


@prepared.select
def _finished(fiber: int) -> QuerySet[FiberStep]:
    return FiberStep.objects.filter(fiber=fiber).exclude(outcome=Outcome.OPEN)


def record_result(fiber: Fiber, name: str, value: Any) -> FiberStep:
    # The runtime's connection is open and has the statement prepared, where this thread's may be neither.
    if not fiber.interruptions and db.retrying(
        db.write_statement_blocking, partial(_insert, fiber, name, value)
    ):
        return FiberStep(fiber_id=fiber.pk, kind=StepKind.STEP, name=name, outcome=Outcome.DONE, value=value)
    return db.retrying(_record_result, fiber, name, value)


def _insert(fiber: Fiber, name: str, value: Any) -> bool:
    stored = FiberStep._meta.get_field("value").get_prep_value(value)
    values = [StepKind.STEP.value, name, Outcome.DONE.value, stored, fiber.lease.token]
    return bool(prepared.fetch(_insert_statement(alias()), values))


@cache
def _insert_statement(using: str) -> str:
    connection = connections[using]
    return sql.RECORD_STEP.format(
        steps=sql.table("FiberStep", connection),
        fibers=sql.table("Fiber", connection),
        lock=f"{sql.FENCE} SKIP LOCKED" if connection.features.has_select_for_update else "",
    )


def _record_result(fiber: Fiber, name: str, value: Any) -> FiberStep:
    with db.atomic():
        fiber.change(interruptions=0)
        done = {"outcome": Outcome.DONE, "value": value, **failure("")}
        return FiberStep.objects.update_or_create(fiber=fiber, kind=StepKind.STEP, name=name, defaults=done)[
            0
        ]


def record_failure(fiber: Fiber, name: str, error: Exception, attempts: int) -> FiberStep:
    """Returns the step if it has failed for good, and otherwise suspends the workflow until the next try."""
    if outages.is_outage(error):
        raise error  # It uses up none of the step's attempts.
    error_reports.report(f"The step {name!r} of {fiber}", error)
    return db.retrying(_finished_or_suspend, db.retrying(_count_failure, fiber, name, error, attempts))


def _count_failure(fiber: Fiber, name: str, error: Exception, attempts: int) -> FiberStep:
    with db.atomic():
        fiber.lease.verify()
        step, _ = FiberStep.objects.get_or_create(fiber=fiber, kind=StepKind.STEP, name=name)
        failures = step.failures + 1
        FiberStep.objects.filter(pk=step.pk).update(
            failures=failures,
            outcome=Outcome.FAILED if failures >= attempts or isinstance(error, GiveUp) else Outcome.OPEN,
            wake_at=from_now(backoff(failures)),
            **failure(error),
        )
    return step


def wait(fiber: Fiber, kind: StepKind, name: str, seconds: float | None) -> FiberStep:
    """Returns the sleep or the event once it is over, and until then suspends the workflow."""
    return db.retrying(_wait, fiber, kind, name, seconds)


def _wait(fiber: Fiber, kind: StepKind, name: str, seconds: float | None) -> FiberStep:
    with db.atomic(), lock_conversation(fiber.conversation_id):
        deadline = from_now(arguments.CENTURY.total_seconds() if seconds is None else seconds)
        step, _ = FiberStep.objects.get_or_create(
            fiber=fiber, kind=kind, name=name, defaults={"wake_at": deadline}
        )
        outcome = Outcome.DONE if kind == StepKind.SLEEP else Outcome.FAILED
        fiber.steps.overdue().filter(pk=step.pk).update(outcome=outcome)
    return _finished_or_suspend(step)


def _finished_or_suspend(step: FiberStep) -> FiberStep:
    step.refresh_from_db()
    if step.outcome == Outcome.OPEN:
        raise Suspended(step)
    return step


def suspend(fiber: Fiber, step: FiberStep) -> None:
    """Suspend the workflow. The caller holds the conversation's lock, so no event can be missed."""
    step.refresh_from_db()
    waiting = step.outcome == Outcome.OPEN
    fiber.change(
        status=Status.PENDING,
        lease_token=None,
        claimable_at=step.wake_at if waiting else Now(),
        waiting_for=step.name,
        paused_by=None,
        interruptions=0,
        handovers=fiber.handovers + 1,
    )
    if not waiting:
        dispatch.notify(dispatch.Queue(fiber.conversation_id, fiber.lane))


def send_event(agent: AgentLike, fiber_id: str, name: str, payload: Any) -> bool:
    workflows = Fiber.objects.filter(**agent._address.filter, kind=Kind.WORKFLOW, fiber_id=fiber_id)
    if (pk := Conversation.objects.pk_at(agent._address)) is None or not workflows.exists():
        raise InvalidInput(f"{agent._address} has no workflow with the id {fiber_id!r}.")
    with db.atomic(), lock_conversation(pk):
        fiber = workflows.get()
        if fiber.status in (Status.COMPLETED, Status.ABORTED):
            return False
        step, _ = FiberStep.objects.get_or_create(fiber=fiber, kind=StepKind.EVENT, name=name)
        awaited = fiber.steps.filter(pk=step.pk, outcome=Outcome.OPEN).exclude(wake_at__lte=Now())
        if not awaited.update(outcome=Outcome.DONE, value=payload):
            return False
        asleep = Fiber.objects.filter(pk=fiber.pk, status=Status.PENDING, waiting_for=name)
        if asleep.update(claimable_at=Now()):
            dispatch.notify(dispatch.Queue(pk, fiber.lane))
        return True
