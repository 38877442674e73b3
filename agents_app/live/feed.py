"""One conversation's changes, in order and without gaps, for all of its watchers in this process."""

import asyncio
import logging
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from agents_app.live.reading import Cursor, Ending, Stream, Update, read_update
from agents_app.models import Status
from agents_app.models.conversation import Address
from agents_app.runtime.execution import bus
from agents_app.runtime.process import db

logger = logging.getLogger(__name__)


class NewChunks(NamedTuple):
    """The current stream now has this many chunks."""

    chunks: int
    size: int


@dataclass(frozen=True)
class RequestedUpdate:
    """A full update from the database, for the one watcher that requested it."""

    update: Update
    followup: object


@dataclass(frozen=True)
class FeedFailed:
    """The database has been unavailable for too long."""


FeedEvent = Update | NewChunks | RequestedUpdate | FeedFailed | bus.Said


class Watcher(Protocol):
    wants_last: int | None
    """How many of the newest messages it needs, or None for all. Only the widget asks for a page."""

    def receive_event(self, event: FeedEvent) -> None: ...

    def needs_snapshots(self, request_id: str) -> bool:
        """Whether it must be given the transcript as that turn begins and ends."""


@dataclass(frozen=True)
class _UpdateRequest:
    watcher: Watcher
    followup: object


@dataclass(frozen=True)
class Stale:
    """A poll found the database ahead of this feed."""


class Feed:
    """Bus events are only hints. If one does not directly follow the last, the database is read."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.watchers: dict[Watcher, bool] = {}  # True once it has had its first update.
        self.cursor: Cursor | None = None
        self.stream: Stream | None = None
        self._events: asyncio.Queue[bus.Event | _UpdateRequest | Stale] = asyncio.Queue()
        self._is_idle = False

    def put(self, event: bus.Event | Stale) -> None:
        if not (self._is_idle and self._events.empty() and self._apply_without_query(event)):
            self._events.put_nowait(event)

    def request_update(self, watcher: Watcher, followup: object) -> None:
        """Request a full update, which arrives after all earlier events and carries `followup` with it.

        A watcher gets no events until its first request has been answered.
        """
        self._events.put_nowait(_UpdateRequest(watcher, followup))

    async def run(self) -> None:
        while True:
            self._is_idle = True
            event = await self._events.get()
            self._is_idle = False
            try:
                await self._handle(event)
            except Exception:
                logger.exception("Clients of %s cannot be kept up to date.", self.address)
                for watcher in list(self.watchers):
                    watcher.receive_event(FeedFailed())

    async def _handle(self, event: bus.Event | _UpdateRequest | Stale) -> None:
        if isinstance(event, _UpdateRequest):
            if event.watcher in self.watchers:
                update = await self._read(in_full=True)
                if event.watcher in self.watchers:
                    self.watchers[event.watcher] = True
                    event.watcher.receive_event(RequestedUpdate(update, event.followup))
        elif self.cursor is None:
            return
        elif isinstance(event, bus.Said):
            # It may have been created since, and watchers must be authorized again.
            if self.cursor.conversation is None:
                await self._read()
            self._notify_watchers(event)
        elif not self._apply_without_query(event):
            await self._read()

    def _apply_without_query(self, event: bus.Event | Stale) -> bool:
        """Apply the event if that needs no query. Returns whether it did."""
        if self.cursor is None or isinstance(event, bus.Said | Stale):
            return False
        if isinstance(event, bus.Chunks):
            return self._add_chunks(event, self.cursor)
        if isinstance(event, bus.Changed):
            return event.version <= self.cursor.version
        if isinstance(event, bus.Began):
            self._begin(event, self.cursor)
        else:
            self._complete(event, self.cursor)
        return True

    def _add_chunks(self, event: bus.Chunks, cursor: Cursor) -> bool:
        if not (self.stream and event.stream == cursor.stream and event.first <= cursor.chunks):
            return event.stream != cursor.stream and event.stream <= cursor.version  # It has ended.
        if new := event.bodies[cursor.chunks - event.first :]:
            self.stream.bodies += new
            self.cursor = Cursor(cursor.conversation, cursor.version, cursor.stream, len(self.stream.bodies))
            self._notify_watchers(NewChunks(len(self.stream.bodies), sum(map(len, new))))
        return True

    def _begin(self, event: bus.Began, cursor: Cursor) -> None:
        if (
            cursor.conversation in (None, event.conversation)
            and cursor.version == event.since
            and self._needs_no_snapshots(event.request_id)
        ):
            stream = Stream(
                version=event.stream, pk=event.pk, request_id=event.request_id, reply_id=event.reply_id
            )
            self._advance(Update(conversation=event.conversation, version=event.stream, stream=stream))

    def _complete(self, event: bus.Completed, cursor: Cursor) -> None:
        has_all = cursor == Cursor(cursor.conversation, event.stream, event.stream, event.chunks)
        if has_all and self.stream and self._needs_no_snapshots(self.stream.request_id):
            ending = Ending(
                request_id=self.stream.request_id,
                status=Status.COMPLETED,
                error="",
                message_ids=event.message_ids,
                stream=self.stream,
            )
            self._advance(Update(conversation=cursor.conversation, version=event.version, endings=[ending]))

    def _needs_no_snapshots(self, request_id: str) -> bool:
        return not any(watcher.needs_snapshots(request_id) for watcher in self.watchers)

    async def _read(self, *, in_full: bool = False) -> Update:
        wants = [watcher.wants_last for watcher in self.watchers]
        last = None if None in wants else max(filter(None, wants), default=0)
        update = await db.read(
            read_update, self.address, self.cursor, last=last, in_full=in_full, for_widget=any(wants)
        )
        if self.cursor and self.cursor.conversation != update.conversation:
            self.stream = None
        for ending in update.endings:
            ending.stream = self._joined(ending.stream)
        update.stream = self._joined(update.stream)
        self._advance(update)
        return update

    def _advance(self, update: Update) -> None:
        self.stream = update.stream
        update.chunks = len(self.stream.bodies) if self.stream else 0
        self.cursor = Cursor(
            update.conversation, update.version, self.stream.version if self.stream else None, update.chunks
        )
        self._notify_watchers(update)

    def _joined(self, read: Stream | None) -> Stream | None:
        """Watchers share one list of chunks per stream, and each knows how far into it it has got."""
        if not (read and self.stream and read.version == self.stream.version):
            return read
        self.stream.bodies += read.bodies
        self.stream.interrupted_at = read.interrupted_at
        return self.stream

    def _notify_watchers(self, event: FeedEvent) -> None:
        for watcher, ready in list(self.watchers.items()):
            if ready:
                watcher.receive_event(event)
