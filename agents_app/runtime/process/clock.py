"""The clock for schedules, budgets and pruning. Leases use the database's clock instead."""

from datetime import datetime, timedelta

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

ahead = timedelta()
"""Only tests move it."""


def now() -> datetime:
    return timezone.now() + ahead


def require_time_zones() -> None:
    if not settings.USE_TZ:
        raise ImproperlyConfigured("Schedules need USE_TZ = True: a naive time is ambiguous once a year.")
