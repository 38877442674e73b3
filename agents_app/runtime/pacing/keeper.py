"""Each runner reads the active limits, which is how it learns of another's pause, and wakes their work."""

import asyncio
import logging

from agents_app.conf import conf
from agents_app.models import RateLimit
from agents_app.runtime.pacing import allowance, backlog, people
from agents_app.runtime.pacing.line import lines
from agents_app.runtime.process import db

logger = logging.getLogger(__name__)

WAKE_EVERY_SECONDS = 0.25


async def run_forever() -> None:
    while True:
        try:
            await db.read(allowance.refresh)
            if allowance.known:
                await _wake()
        except Exception:
            logger.exception("The rate limits could not be read.")
        await asyncio.sleep(WAKE_EVERY_SECONDS if allowance.known else 2 * conf().POLL_SECONDS)


async def _wake() -> None:
    if awaited := await db.read(people.awaited_conversations):
        lines().call(awaited)
        await db.write(backlog.wake_awaited, awaited)
    for limit in list(allowance.known.values()):
        # Nothing starts during a pause, so it needs few looks.
        is_due = limit.now - limit.woken_at >= min(limit.paused_for / 2, 10) + WAKE_EVERY_SECONDS * 0.8
        if is_due and await db.write(_take_over, limit) and not await db.write(backlog.wake, limit):
            await db.write(_end_backlog, limit)


def _take_over(limit: RateLimit) -> bool:
    """One runner at a time hands out the room. It holds no lock meanwhile, since requests need the row."""
    return bool(RateLimit.objects.filter(pk=limit.pk, woken_at=limit.woken_at).update(woken_at=limit.now))


def _end_backlog(limit: RateLimit) -> None:
    """The limit stays active for a while, in case a runner postpones more before it hears of this."""
    if limit.backlog is not None and not limit.wait:
        allowance.keep_active(limit, backlog=None)
