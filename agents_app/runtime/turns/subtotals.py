"""Adds up the usage of a tenant, or of all visitors, without reading each of its rows for every request.

A request adds the latest rows to a stored subtotal of the older ones. That is added up anew in the
background, and never adjusted, so it also catches up with old rows that have changed.
"""

import logging
import os
from datetime import datetime, timedelta

from django.db import connections
from django.db.models import QuerySet

from agents_app.models import UsageSubtotal, prepared
from agents_app.models.usage import Totals, UsageQuerySet
from agents_app.runtime.process import clock, db, db_threads

logger = logging.getLogger(__name__)

MIN_ROWS = 1000  # Fewer are quick to add up.
MIN_AGE = timedelta(minutes=5)  # A younger row may still hold its request's estimate.
RENEW_AFTER = timedelta(minutes=5)

_renewing: set[tuple[str, datetime]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renewing.clear)


def spent(group: str, rows: UsageQuerySet, since: datetime) -> Totals:
    """It writes nothing in the caller's transaction, so a group's turns never wait for each other."""
    older = next(iter(_stored(group, since)), None)
    newer = rows.filter(created_at__gte=older.until if older else since)
    if older.until + MIN_AGE + RENEW_AFTER < clock.now() if older else newer[MIN_ROWS:].exists():
        _start_renewing(group, rows, since)
    totals = newer.totals()
    return Totals(older.tokens + totals.tokens, older.cost + totals.cost) if older else totals


@prepared.select
def _stored(group: str, since: datetime) -> QuerySet[UsageSubtotal]:
    return UsageSubtotal.objects.filter(group=group, since=since)


def _start_renewing(group: str, rows: UsageQuerySet, since: datetime) -> None:
    def run() -> None:
        try:
            _renew(group, rows, since)
        except Exception:
            logger.exception("The usage of %s could not be added up, and will be tried again.", group)
        finally:
            _renewing.discard((group, since))
            connections.close_all()

    if db.inline.get():
        _renew(group, rows, since)
    elif (group, since) not in _renewing:
        _renewing.add((group, since))
        db_threads.pool("agents-subtotals", 1).submit(run)


def _renew(group: str, rows: UsageQuerySet, since: datetime) -> None:
    until = max(since, clock.now() - MIN_AGE)
    totals = rows.filter(created_at__gte=since, created_at__lt=until).totals()
    fields = {"until": until, **totals._asdict()}
    db.transact(UsageSubtotal.objects.update_or_create, fields, group=group, since=since)
