"""Celery beat's two jobs: the tick that fires schedules, and prompts that operators set up in its admin."""

import time
from datetime import UTC, datetime, timedelta
from typing import Any

from django.apps import apps

from agents_app.conf import conf

TICK = "agents_app.tick"
SEND_PROMPT = "agents_app.send_prompt"
SENT_AT = "agents_sent_at"
TICKS_IN_FORCE = 3

_in_force_until = 0.0


def note_tick() -> None:
    global _in_force_until
    _in_force_until = time.monotonic() + TICKS_IN_FORCE * conf().TICK_SECONDS


def has_ticked_lately() -> bool:
    """Whether this process fires schedules as they fall due. That keeps them on time with few ticks."""
    return time.monotonic() < _in_force_until


def install_tick(scheduler: Any) -> None:
    """Add the one beat entry that fires all schedules. A tick that waits too long for a worker expires."""
    in_database = hasattr(scheduler, "Model")
    expiry = {"expire_seconds" if in_database else "expires": max(int(conf().TICK_SECONDS * 10), 10)}
    entry = {"task": TICK, "schedule": timedelta(seconds=conf().TICK_SECONDS), "options": expiry}
    scheduler.update_from_dict({TICK: entry})


def occurrence_key(task_id: str, headers: dict[str, Any]) -> str:
    """The same for every copy of one occurrence: a task delivered twice, or sent by two beats."""
    name, sent_at = headers.get("periodic_task_name"), headers.get(SENT_AT)
    if name and sent_at and apps.is_installed("django_celery_beat"):
        for task in apps.get_model("django_celery_beat", "PeriodicTask").objects.filter(name=name):
            return f"beat:{task.pk}:{_occurrence(task, datetime.fromtimestamp(sent_at, UTC))}"
    return f"task:{task_id}"  # Someone ran it by hand.


def _occurrence(task: Any, sent_at: datetime) -> object:
    if task.interval:  # Two beats fire at different offsets, so number the periods from the epoch.
        return int(sent_at.timestamp() // task.interval.schedule.run_every.total_seconds())
    if task.crontab:
        return _last_match(task.crontab.schedule, sent_at.astimezone(task.crontab.timezone))
    if task.clocked:
        return task.clocked.clocked_time.isoformat()
    # Use the local solar day, so that two copies of one event always get the same date.
    shift = timedelta(hours=float(task.solar.longitude) / 15)
    return (sent_at + shift).date().isoformat()


def _last_match(cron: Any, at: datetime) -> str:
    """By Celery's reading of the fields: unlike in cron, the day and the weekday must both match."""
    times = sorted(((hour, minute) for hour in cron.hour for minute in cron.minute), reverse=True)
    for day in (at.date() - timedelta(days=back) for back in range(366 * 40)):
        if (
            day.month in cron.month_of_year
            and day.day in cron.day_of_month
            and day.isoweekday() % 7 in cron.day_of_week
        ):
            for hour, minute in times:
                if day < at.date() or (hour, minute) <= (at.hour, at.minute):
                    # An hourly entry rightly fires twice in an hour that the clocks repeat.
                    again = " again" if at.fold and len(cron.hour) == 24 else ""
                    return f"{day} {hour:02}:{minute:02}{again}"
    return at.isoformat()
