"""Adds, cancels and pauses schedules."""

import json
from datetime import timedelta
from hashlib import sha256
from typing import Any

from agents_app.models import Conversation, Fiber, Schedule, Source, Status
from agents_app.models.fiber import Kind
from agents_app.models.submission import UNTRUSTED
from agents_app.runtime.conversations import creating
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions import arguments
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, idempotency
from agents_app.runtime.fibers import jobs
from agents_app.runtime.fibers.due_schedules import once_key
from agents_app.runtime.fibers.schedule_times import grace_period
from agents_app.runtime.process import clock, db
from agents_app.wire.messages import new_id
from agents_app.wire.text import Json, identifier


def add(
    agent: AgentLike,
    when: Json,
    callback: object,
    payload: Any,
    *,
    name: str | None,
    retry: int | None,
    grace: float | timedelta | None,
) -> Schedule:
    what = {
        "callback": arguments.callback_name(agent, callback),
        "payload": arguments.stored(payload),
        "max_attempts": arguments.attempts(retry),
        "grace": grace_period(grace),
        "name": "" if name is None else identifier(name, "A schedule's name"),
    }
    recurrence = {"cron": "", "tz": "", "interval": None, **when}
    next_run_at, delay = recurrence.pop("next_run_at"), recurrence.pop("delay", None)
    run = context.current_run()
    # A schedule that untrusted input created stays untrusted.
    what["source"] = run.source if run and run.source in UNTRUSTED else Source.SCHEDULE
    if name is not None:
        identity: object = name
    elif recurrence["cron"] or recurrence["interval"]:
        identity = [what["callback"], what["payload"], recurrence]
    else:
        identity = [_repeat_key(agent, what, str(next_run_at if delay is None else delay)) or new_id()]
    key = _key(identity)
    with db.atomic():
        conversation_pk, _ = creating.ensure(agent)
        context.fence()
        for fired in Fiber.objects.filter(conversation=conversation_pk, idempotency_key=once_key(key)):
            # An earlier attempt of this run created the schedule, and it has already fired.
            return Schedule(
                conversation_id=conversation_pk, schedule_id=fired.lane, next_run_at=next_run_at, **what
            )
        schedule, created = Schedule.objects.select_for_update().get_or_create(
            conversation_id=conversation_pk,
            key=key,
            defaults={**what, **recurrence, "next_run_at": next_run_at},
        )
        if not created:
            # If the recurrence is unchanged, keep the due time, so that rerunning `on_start` cannot skip a
            # run.
            same = all(getattr(schedule, field) == value for field, value in recurrence.items())
            if name is not None and not (same and schedule.repeats):
                what.update(recurrence, next_run_at=next_run_at)
            Schedule.objects.filter(pk=schedule.pk).update(**what)
            schedule.refresh_from_db()
        return schedule


def _key(identity: object) -> str:
    return sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()


def _repeat_key(agent: AgentLike, what: Json, when: str) -> str | None:
    def work_at(key: str) -> list[Any]:
        waiting = Schedule.objects.filter(**agent._address.filter, key=_key([key]))
        fired = Fiber.objects.filter(**agent._address.filter, idempotency_key=once_key(_key([key])))
        return [[*row, when] for rows in (waiting, fired) for row in rows.values_list("callback", "payload")]

    return idempotency.key_for(agent, [what["callback"], what["payload"], when], work_at)


def cancel(agent: AgentLike, schedule_id: str) -> bool:
    """Remove a schedule, and a run of it that has come due but not begun."""
    if (pk := Conversation.objects.pk_at(agent._address)) is None:
        return False
    with db.atomic(), lock_conversation(pk) as conversation:
        deleted, _ = Schedule.objects.filter(conversation=pk, schedule_id=schedule_id).delete()
        runs = conversation.fibers.open().filter(kind=Kind.SCHEDULE, lane=schedule_id, status=Status.PENDING)
        return bool(deleted + sum(jobs.abort(run, "Its schedule was cancelled.") for run in runs))


def set_paused(agent: AgentLike, schedule_id: str, paused: bool) -> bool:
    with db.atomic():
        context.fence()
        rows = Schedule.objects.filter(
            conversation=Conversation.objects.pk_at(agent._address), schedule_id=schedule_id
        )
        if (schedule := rows.exclude(paused=paused).select_for_update().first()) is None:
            return False
        if not paused and schedule.repeats:  # Runs that were missed during the pause are skipped.
            schedule.next_run_at = schedule.first_after(clock.now())
        return bool(rows.update(paused=paused, next_run_at=schedule.next_run_at, error=""))
