"""Finds the feeds that the database is ahead of."""

from collections.abc import Sequence

from django.db import connections

from agents_app.live.feed import Feed, Stale
from agents_app.live.reading import Cursor
from agents_app.models import prepared, sql
from agents_app.models.base import alias
from agents_app.models.conversation import Address
from agents_app.runtime.process import db
from agents_app.wire.text import Json, dumps

FEEDS_PER_STATEMENT = 500  # Listing them holds the event loop.


async def wake_stale(feeds: Sequence[Feed]) -> None:
    for start in range(0, len(feeds), FEEDS_PER_STATEMENT):
        cursors = {feed: feed.cursor for feed in feeds[start : start + FEEDS_PER_STATEMENT] if feed.cursor}
        moved = await db.read(_moved, [_seen(*each) for each in cursors.items()]) if cursors else set()
        for feed, cursor in cursors.items():
            if feed.address in moved and feed.cursor is cursor:  # Otherwise it is being kept up to date.
                feed.put(Stale())


def _seen(feed: Feed, cursor: Cursor) -> Json:
    return {
        "agent": feed.address.agent,
        "name": feed.address.name,
        "conversation": cursor.conversation or 0,
        "version": cursor.version,
        "turn": feed.stream.pk if feed.stream else None,
        "chunks": cursor.chunks,
    }


def _moved(seen: list[Json]) -> set[Address]:
    connection = connections[alias()]
    statement = sql.MOVED_CONVERSATIONS[connection.vendor].format(
        conversations=sql.table("Conversation", connection), batches=sql.table("ChunkBatch", connection)
    )
    return {Address(*row) for row in prepared.fetch(statement, [dumps(seen)])}
