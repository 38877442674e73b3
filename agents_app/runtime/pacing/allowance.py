"""A limit's shared row: reserving room in it, and pausing it. Call these in a transaction.

Each request moves two clocks on by its part of a minute, one for requests and one for tokens. Background
requests go when the clocks say. A person's may run a minute ahead of them, and so delays the background.
"""

import logging
from typing import TYPE_CHECKING

from django.db.models import QuerySet

from agents_app.models import RateLimit, prepared
from agents_app.models.base import from_now
from agents_app.runtime.process import db
from agents_app.wire.text import MAX_ID_LENGTH, plain

if TYPE_CHECKING:
    from agents_app.llm.limiting import Limit

logger = logging.getLogger(__name__)

MINUTE = 60
USABLE = 0.95  # Of a declared limit. The rest absorbs jitter, and the requests that go first.
RESERVE_SECONDS = 2  # How far ahead a background request may reserve its time.
ACTIVE_SECONDS = 120  # By then, even the slowest pace has doubled to 800 a second.
# The time between requests after a first refusal, how a further one lengthens it, and the most it can be.
FIRST_SPACING, SLOWDOWN, LONGEST_SPACING = 0.1, 1.5, 5
GIVE_UP_SECONDS = 3600

known: dict[str, RateLimit] = {}
"""The active limits, as this process last read them. With none, and none declared, requests skip all this."""
_commits = 0


@prepared.select
def _any_active() -> QuerySet[RateLimit, str]:
    return RateLimit.objects.active().values_list("pk", flat=True)[:1]


def refresh() -> None:
    global known
    before = _commits
    read = {row.digest: row for row in RateLimit.objects.active().timed()} if known or _any_active() else {}
    if _commits == before:  # Or it may be older than what this process has written meanwhile.
        known = read


def is_full(row: RateLimit) -> bool:
    """Whether a background request cannot even reserve a time."""
    return bool(row.paused_for) or row.used_for > RESERVE_SECONDS


def locked(limit: "Limit") -> RateLimit:
    while not (rows := RateLimit.objects.filter(pk=limit.digest).timed().select_for_update()):
        row = RateLimit(digest=limit.digest, name=plain(limit.name)[:MAX_ID_LENGTH])
        RateLimit.objects.bulk_create([row], ignore_conflicts=True)
    if _is_active(rows[0]):
        known[limit.digest] = rows[0]
    else:
        known.pop(limit.digest, None)
    return rows[0]


def reserve(row: RateLimit, limit: "Limit", tokens: int, *, first: bool) -> float:
    """Count a request, and return how many seconds it has to wait."""
    wait = max(row.used_for - MINUTE * first, 0)
    per_request = _seconds(1, limit.requests)
    for_tokens = _seconds(tokens, limit.tokens)
    start = row.now + (0 if first else wait)
    change(
        row,
        requests_until=max(row.requests_until, start) + max(per_request, 0 if first else row.slowed_spacing),
        tokens_until=max(row.tokens_until, start) + for_tokens,
        spacing=max(per_request, for_tokens),
    )
    return wait


def settle(limit: "Limit", more_tokens: int) -> None:
    """After an answer. Only now are its output tokens known."""
    row, seconds = locked(limit), _seconds(more_tokens, limit.tokens)
    until = row.tokens_until if seconds <= 0 else max(row.tokens_until, row.now)
    change(row, tokens_until=until + seconds, refusing_since=None)


def pause(limit: "Limit", seconds: float) -> float:
    """After a refusal. Returns for how long the provider has only refused: 0 if this is the first time."""
    row = locked(limit)
    now = row.now
    since = row.refusing_since if row.refusing_since and _is_active(row) else now
    if now - since > GIVE_UP_SECONDS:  # It is a quota after all. Unpaused, the backlog fails quickly.
        change(row, paused_until=now, spacing_after_pause=0)
    else:
        # Requests that were under way together are refused together, and count as one.
        if not row.paused_for:
            logger.warning("%s refused a request (429). Background work pauses for %.0f s.", row, seconds)
            spacing = max(row.slowed_spacing, row.spacing or FIRST_SPACING / SLOWDOWN) * SLOWDOWN
            row.spacing_after_pause = min(spacing, LONGEST_SPACING)
        until = max(row.paused_until, now + seconds)
        change(row, paused_until=until, spacing_after_pause=row.spacing_after_pause)
    keep_active(row, refusing_since=since)
    return now - since


def keep_active(row: RateLimit, **fields: object) -> None:
    until = from_now(int(row.paused_for) + ACTIVE_SECONDS)
    RateLimit.objects.filter(pk=row.pk).update(active_until=until, **fields)
    vars(row).update(fields)
    known[row.digest] = row
    db.after_commit(lambda: _committed(row))


def _committed(row: RateLimit) -> None:
    """A `refresh` before the commit has put back the row as it was."""
    global _commits
    _commits += 1
    known[row.digest] = row


def change(row: RateLimit, **fields: object) -> None:
    prepared.update(RateLimit, {"digest": row.digest}, **fields)
    vars(row).update(fields)


def _is_active(row: RateLimit) -> bool:
    return row.active_until > row.read_at or row.backlog is not None


def _seconds(amount: int, per_minute: int | None) -> float:
    """A prompt that is over a whole minute's tokens is left for the provider to judge."""
    return min(amount / per_minute, 1) * MINUTE / USABLE if per_minute else 0
