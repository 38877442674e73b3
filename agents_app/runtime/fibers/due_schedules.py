"""Turns a schedule that has come due into a fiber, which a runner then claims like any other."""

import logging
from datetime import datetime, timedelta
from typing import Any

from cronsim import CronSimError
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast
from django.utils import timezone

from agents_app.conf import conf
from agents_app.models import Conversation, Fiber, Schedule, Status, prepared
from agents_app.models.base import JSONText
from agents_app.models.fiber import MISSED, Kind
from agents_app.models.leases import failure
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context
from agents_app.runtime.process import clock, db, dispatch

logger = logging.getLogger(__name__)

BATCH = 100
DOUBLE_CLICK = timedelta(seconds=5)


def once_key(key: str) -> str:
    """The idempotency key of a one-off schedule's fiber."""
    return f"once:{key}"


def any_due() -> bool:
    return bool(_one_due(clock.now()))


@prepared.select
def _one_due(now: datetime) -> QuerySet[Schedule, int]:
    return Schedule.objects.due(now).order_by().values_list("pk", flat=True)[:1]


def fire_batch() -> bool:
    """Create fibers for a batch of due schedules, and return whether more may be due.

    Call it in a transaction. Any number of processes may do so at once.
    """
    now = clock.now()
    due = list(_with_payload_as_text(Schedule.objects.due(now).select_for_update(skip_locked=True))[:BATCH])
    advanced = [(schedule, *_advance(schedule, now)) for schedule in due]
    runs = [run for _, run, _ in advanced if run]
    prepared.insert(*runs, ignore_conflicts=True)
    prepared.update_each(Schedule, [({"id": s.pk}, changes) for s, _, changes in advanced if changes])
    Schedule.objects.filter(pk__in=[s.pk for s in due if not s.repeats]).delete()
    # A large batch is left to the runners' sweeps.
    for run in runs[: conf().CONCURRENCY] if len(due) < BATCH else ():
        dispatch.notify(dispatch.Queue(run.conversation_id, run.lane))
    return len(due) == BATCH


def _with_payload_as_text(rows: QuerySet[Schedule]) -> QuerySet[Any]:
    """It is copied as the text that it is: a corrupt one then fails its own run, not a whole batch."""
    return rows.defer("payload").annotate(payload_text=Cast("payload", TextField()))


def _advance(schedule: Schedule, now: datetime) -> tuple[Fiber | None, dict[str, Any]]:
    """The schedule's run, and the changes to store in its row."""
    changes = {}
    try:
        due_at = schedule.latest_due(now)
        run = _run(schedule, due_at)
        if schedule.repeats:
            ran = {} if run.is_missed(now) else {"last_run_at": due_at}
            changes = {"next_run_at": schedule.first_after(now), **ran}
    except (CronSimError, LookupError, OverflowError, StopIteration, ValueError) as error:
        logger.exception("The schedule %s cannot go on, and is paused.", schedule.schedule_id)
        return None, {"paused": True, "error": failure(error)["error"]}
    if run.is_missed(now):
        run.status, run.finished_at, run.error = Status.SKIPPED, timezone.now(), MISSED
    return run, changes


def _run(schedule: Any, due_at: datetime) -> Fiber:
    return Fiber(
        conversation_id=schedule.conversation_id,
        kind=Kind.SCHEDULE,
        lane=schedule.schedule_id,
        callback=schedule.callback,
        payload=None if schedule.payload_text is None else JSONText(schedule.payload_text),
        max_attempts=schedule.max_attempts,
        due_at=due_at,
        start_by=due_at + schedule.grace if schedule.grace else None,
        source=schedule.source,
        idempotency_key=None if schedule.repeats or schedule.name else once_key(schedule.key),
    )


def run_now(agent: AgentLike, schedule_id: str) -> bool:
    """Run a schedule now, even if it is paused. A one-off schedule is then deleted.

    Returns False if its last run has not ended, or began within `DOUBLE_CLICK`.
    """
    with db.atomic():
        context.fence()
        pk, now = Conversation.objects.pk_at(agent._address), clock.now()
        rows = Schedule.objects.filter(conversation=pk, schedule_id=schedule_id)
        schedule = _with_payload_as_text(rows.select_for_update()).first()
        if schedule is None or Fiber.objects.open().filter(conversation=pk, lane=schedule_id).exists():
            return False
        if schedule.last_run_at and abs(now - schedule.last_run_at) < DOUBLE_CLICK:
            return False
        repeats = schedule.repeats
        # Treat this copy as a one-off, so that the stored due time does not move.
        schedule.cron, schedule.interval, schedule.next_run_at = "", None, now
        schedule.grace = None
        run, _ = _advance(schedule, now)
        assert run is not None
        if repeats:
            run.idempotency_key = None
        run.save()
        if repeats:
            rows.update(last_run_at=now)
        else:
            rows.delete()
        dispatch.notify(dispatch.Queue(run.conversation_id, run.lane))
        return True
