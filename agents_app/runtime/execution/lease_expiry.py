"""Decides when a lease has expired, so that another runner may take over its turn or fiber.

A running row's `claimable_at` is its lease's expiry. The heartbeat keeps extending it, and the sweep finds
the rows that are past it. The leases of a process that is seen to be dead expire at once.
"""

import asyncio
import logging

from agents_app.conf import conf
from agents_app.models import Fiber, Submission
from agents_app.models.base import from_now
from agents_app.models.leases import Leased
from agents_app.runtime.execution import heartbeat, liveness
from agents_app.runtime.process import db
from agents_app.runtime.process.backoff import backoff

logger = logging.getLogger(__name__)

GRACE_BEATS = 2


def may_claim(row: Leased) -> bool:
    """For a locked row that is past its `claimable_at`: whether to take it now.

    The holder may only be late, since a long write on SQLite or a database's restart stops every heartbeat.
    So it first gets a grace period, counted from the moment that the database answers again.
    """
    if heartbeat.is_held_here(row.lease_token):
        return False
    if row.lease_token and not row.overdue:
        pause = heartbeat.interval() * GRACE_BEATS
        if crashes := row.attempts_without_progress:
            # The jitter also separates a job that kills its process from those that died with it.
            pause += backoff(crashes, first=pause, longest=conf().LEASE_SECONDS * 6)
        row.change(overdue=True, claimable_at=from_now(pause))
        return False
    return True


async def watch_holders_forever() -> None:
    locks = liveness.process_locks()
    while True:
        try:
            if await db.read(locks.dead):
                await db.write(_expire_leases_of_dead, locks)
        except Exception as error:
            logger.warning("The runner could not look for dead processes: %s", error)
        await asyncio.sleep(heartbeat.interval())


def _expire_leases_of_dead(locks: liveness.ProcessLocks) -> None:
    """A process that has only lost its connection renews them within their grace period."""
    for holder in locks.dead():
        for model in (Submission, Fiber):
            model.objects.expire(holder)
        locks.forget(holder)
