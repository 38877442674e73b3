"""Reads the delay, date, cron string or interval that a schedule is given."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSimError
from django.conf import settings
from django.utils import timezone

from agents_app.exceptions import InvalidInput
from agents_app.models import Schedule
from agents_app.runtime.definitions import arguments
from agents_app.runtime.fibers import cron_strings, time_zones
from agents_app.runtime.process import clock
from agents_app.wire.text import Json

When = float | timedelta | datetime | str

SHORTEST_INTERVAL = 1


def timing(when: When, tz: str | ZoneInfo | None) -> Json:
    """The fields for a delay, a date or a cron string."""
    clock.require_time_zones()
    if isinstance(when, str) and re.match(r"\s*[0-9]{4}-?[0-9]", when):
        when, tz = _date(when, tz), None
    if isinstance(when, str):
        return _cron(when, tz)
    if tz is not None:
        raise InvalidInput("tz is for cron strings and date strings. Give a datetime its own zone.")
    if not isinstance(when, datetime):
        delay = arguments.seconds(when, "A delay")
        return {"next_run_at": clock.now() + timedelta(seconds=delay), "delay": delay}
    if timezone.is_naive(when):
        raise InvalidInput(f"The datetime {when} has no time zone, so it is ambiguous.")
    return {"next_run_at": when.astimezone(UTC)}


def timing_every(interval: float | timedelta) -> Json:
    clock.require_time_zones()
    if (length := arguments.seconds(interval, "An interval")) < SHORTEST_INTERVAL:
        raise InvalidInput(f"An interval must be at least {SHORTEST_INTERVAL} second.")
    return {"interval": timedelta(seconds=length), "next_run_at": clock.now() + timedelta(seconds=length)}


def grace_period(grace: float | timedelta | None) -> timedelta | None:
    if grace is None:
        return None
    if (length := arguments.seconds(grace, "grace")) < SHORTEST_INTERVAL:
        raise InvalidInput(f"grace must be at least {SHORTEST_INTERVAL} second, since no run starts at once.")
    return timedelta(seconds=length)


def _date(text: str, tz: str | ZoneInfo | None) -> datetime:
    try:
        when = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InvalidInput(f"{text!r} is not a valid ISO date, such as '2030-01-31T09:00+01:00'.") from None
    if timezone.is_aware(when):
        return when
    if tz is None:
        raise InvalidInput(f"The date {text!r} has no time zone. Give tz, or an offset such as +01:00.")
    return when.replace(tzinfo=ZoneInfo(time_zones.name_of(tz)))


def _cron(text: str, tz: str | ZoneInfo | None) -> Json:
    cron, zone = cron_strings.normalize(text), time_zones.name_of(settings.TIME_ZONE if tz is None else tz)
    try:
        return {
            "cron": cron,
            "tz": zone,
            "next_run_at": Schedule(cron=cron, tz=zone).first_after(clock.now()),
        }
    except (CronSimError, ValueError) as error:
        raise InvalidInput(f"The cron string {text!r} is not valid: {error}") from None
