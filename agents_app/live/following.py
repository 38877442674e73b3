"""One turn's chunks, from its first, for a reader that has no socket: server-sent events, or a terminal."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from agents_app.live import hub
from agents_app.live.feed import Feed, FeedEvent, FeedFailed, NewChunks
from agents_app.models import Submission
from agents_app.models.conversation import Address
from agents_app.runtime.process import db


class Follower:
    wants_last: int | None = 0

    def __init__(self, address: Address, submission: Submission) -> None:
        self.submission = submission
        """Its final row, once the chunks have run out."""
        self._address = address
        self._changed = asyncio.Event()
        self._failed = False
        self._is_streaming = False

    def receive_event(self, event: FeedEvent) -> None:
        self._failed |= isinstance(event, FeedFailed)
        # An earlier turn's chunks are not worth a query.
        if self._is_streaming or not isinstance(event, NewChunks):
            self._changed.set()

    def needs_snapshots(self, request_id: str) -> bool:
        return False

    async def batches(self, *, at_least_every: float) -> AsyncGenerator[list[str], None]:
        """Yields chunks as they arrive, and an empty batch if none has come for `at_least_every` seconds."""
        sent = 0
        with hub.watching(self._address, self) as feed:
            feed.request_update(self, None)
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(at_least_every):
                        await self._changed.wait()
                self._changed.clear()
                if self._failed:
                    raise ConnectionError("The database cannot be reached.")
                bodies = await self._since(feed, sent)
                sent += len(bodies)
                yield bodies
                if not self.submission.is_open:
                    return

    async def _since(self, feed: Feed, sent: int) -> list[str]:
        self._is_streaming = bool(feed.stream and feed.stream.pk == self.submission.pk)
        if feed.stream and self._is_streaming:
            return feed.stream.bodies[sent:]
        return await db.read(self._read, sent)

    def _read(self, sent: int) -> list[str]:
        with db.snapshot():
            self.submission.refresh_from_db()
            return self.submission.chunk_bodies(sent)
