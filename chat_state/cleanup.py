"""Frees expired rows. Nothing depends on when: every call already treats them as absent."""

from uuid import UUID

from django.db import DatabaseError, InterfaceError, transaction
from django.db.models import Exists, Min, OuterRef, Q, Subquery

from chat_state import databases, erasing, sql
from chat_state.models import Entry, Erasure, Item, Kind, Shard
from chat_state.sessions import Session

SHARDS_AT_ONCE = 50
ENTRIES_AT_ONCE = 500


def run_batch() -> bool:
    """Whether there is more to do at once. Several processes may run it together."""
    more, failure = False, None
    for database in databases.in_use():
        try:
            more |= _finish_erasures(database) | _clean_due_shards(database)
        except (DatabaseError, InterfaceError) as error:  # An outage of one database must not block the rest.
            failure = error
    if failure:
        raise failure
    return more


def _finish_erasures(database: str) -> bool:
    pending = list(Erasure.objects.filter(database=database)[:SHARDS_AT_ONCE])
    for erasure in pending:
        erasing.finish(erasure)
    return len(pending) == SHARDS_AT_ONCE


def _clean_due_shards(database: str) -> bool:
    [(now,)] = Session(database).run(sql.NOW)
    due = Shard.objects.using(database).filter(cleanup_at__lte=now).order_by("cleanup_at")
    shards = list(due.values_list("pk", flat=True)[:SHARDS_AT_ONCE])
    unfinished = [clean(database, shard, now) for shard in shards]
    return any(unfinished) or len(shards) == SHARDS_AT_ONCE


def clean(database: str, shard_id: UUID, now: int) -> bool:
    """Run one shard's cleanup, unless it is outdated. True if it has more to remove."""
    shard = Shard.objects.using(database).filter(pk=shard_id, cleanup_at__lte=now)
    entries = Entry.objects.using(database).filter(shard=shard_id)
    if not shard.exists():
        return False
    with transaction.atomic(using=database):
        expired = entries.filter(expires_at__lte=now).select_for_update(skip_locked=True)
        batch = list(expired.values_list("pk", flat=True)[:ENTRIES_AT_ONCE])
        _remove(database, batch, now)
    if len(batch) == ENTRIES_AT_ONCE:
        return True
    with transaction.atomic(using=database):
        # A shard that is being written to stays due, and is planned at the next call.
        if list(shard.select_for_update(skip_locked=True).values_list("pk")):
            if entries.exists():
                shard.update(cleanup_at=entries.aggregate(first=Min("expires_at"))["first"])
            else:
                shard.delete()
    return False


def _remove(database: str, batch: list[UUID], now: int) -> None:
    entries, items = Entry.objects.using(database).filter(pk__in=batch), Item.objects.using(database)
    items.filter(Q(expires_at=None) | Q(expires_at__lte=now), entry__in=batch).delete()
    left = items.filter(entry=OuterRef("pk"))
    entries.filter(~Exists(left)).delete()
    first = left.order_by("expires_at").values("expires_at")[:1]
    entries.filter(kind=Kind.QUEUE).update(expires_at=Subquery(first))
