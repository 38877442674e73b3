"""Finds the feeds that the database is ahead of."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from django.db import connections

from agents_app.live.feed import Feed, Stale
from agents_app.models import prepared, sql
from agents_app.models.base import alias
from agents_app.models.conversation import Address
from agents_app.runtime.process import db

FEEDS_PER_STATEMENT = 128  # Keeps it under SQLite's limit on parameters.


class _Seen(NamedTuple):
    agent: str
    name: str
    conversation: int
    version: int
    turn: int
    chunks: int


async def wake_stale(feeds: Sequence[Feed]) -> None:
    for start in range(0, len(feeds), FEEDS_PER_STATEMENT):
        cursors = {feed: feed.cursor for feed in feeds[start : start + FEEDS_PER_STATEMENT] if feed.cursor}
        seen = [
            _Seen(
                *feed.address,
                at.conversation or 0,
                at.version,
                feed.stream.pk if feed.stream else 0,
                at.chunks,
            )
            for feed, at in cursors.items()
        ]
        moved = await db.read(_moved, seen) if seen else set()
        for feed, cursor in cursors.items():
            if feed.address in moved and feed.cursor is cursor:  # Otherwise it is being kept up to date.
                feed.put(Stale())


def _moved(seen: list[_Seen]) -> set[Address]:
    rows = prepared.padded(seen, seen[-1])
    # As text: psycopg types each integer by its size, and prepares a statement for each mix of types.
    values = [str(value) for row in rows for value in row]
    return {Address(*row) for row in prepared.fetch(_statement(alias(), len(rows)), values)}


@lru_cache(64)
def _statement(using: str, count: int) -> str:
    return sql.MOVED_CONVERSATIONS.format(
        conversations=sql.table("Conversation", connections[using]),
        batches=sql.table("ChunkBatch", connections[using]),
        values=sql.values(count, len(_Seen._fields)),
    )
