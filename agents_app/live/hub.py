"""This process's feeds, with one subscription to the channel layer and one poll for all of them."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from channels.layers import BaseChannelLayer
from django.db import Error
from django.db.models import Max, QuerySet

from agents_app.conf import conf
from agents_app.live import polling
from agents_app.live.feed import Feed, Watcher
from agents_app.models import Broadcast, prepared
from agents_app.models.conversation import Address
from agents_app.runtime.execution import bus
from agents_app.runtime.process import db, event_loop
from agents_app.wire.text import Json

logger = logging.getLogger(__name__)


@contextmanager
def watching(address: Address, watcher: Watcher) -> Iterator[Feed]:
    hub = _hub()
    feed = hub.open(address)
    feed.watchers[watcher] = False
    try:
        yield feed
    finally:
        del feed.watchers[watcher]
        if not feed.watchers:
            hub.close(feed)


class _Hub:
    def __init__(self) -> None:
        self._feeds: dict[Address, tuple[Feed, asyncio.Task[None]]] = {}
        self._poller: asyncio.Task[None] | None = None
        self._groups = _Groups()
        self._last_broadcast: int | None = None

    def open(self, address: Address) -> Feed:
        if address not in self._feeds:
            feed = Feed(address)
            self._feeds[address] = (feed, event_loop.spawn(self._run(feed)))
        if self._poller is None or self._poller.done():
            self._poller = event_loop.spawn(self._poll_while_watched())
        return self._feeds[address][0]

    def close(self, feed: Feed) -> None:
        self._feeds.pop(feed.address)[1].cancel()

    async def _run(self, feed: Feed) -> None:
        with bus.listening(feed.address, feed.put):
            if layer := bus.shared_layer():
                await self._groups.join(layer, feed.address)
            elif self._last_broadcast is None:
                with suppress(Error):  # The feed must run, if only to tell its watchers so.
                    await self._fetch_broadcasts()
            await feed.run()

    async def _poll_while_watched(self) -> None:
        while self._feeds:
            layer = bus.shared_layer()
            # With a channel layer the poll is a fallback. Without one, it is how other processes' changes
            # arrive.
            await asyncio.sleep(conf().POLL_SECONDS * (2 if layer else 0.5))
            if not (self._feeds or layer):
                break  # A command that has stopped watching may be exiting.
            try:
                await polling.wake_stale([feed for feed, _ in self._feeds.values()])
                await (self._groups.sync(layer, self._feeds) if layer else self._fetch_broadcasts())
            except Exception:
                logger.exception("A poll for changes failed.")
        self._last_broadcast = None

    async def _fetch_broadcasts(self) -> None:
        if self._last_broadcast is None:
            self._last_broadcast = await db.read(_newest_broadcast)
        else:
            for pk, event in await db.read(_broadcasts_after, self._last_broadcast):
                self._last_broadcast = pk
                bus.receive(event)


_hub = event_loop.one_per_loop(_Hub)


class _Groups:
    """This process's channel, and the groups that it has joined. A failure is repaired at the next poll."""

    def __init__(self) -> None:
        self._channel: str | None = None
        self._receiver: asyncio.Task[None] | None = None
        self._joined: set[Address] = set()
        self._lock = asyncio.Lock()

    async def join(self, layer: BaseChannelLayer, address: Address) -> bool:
        return await _with_timeout(self._join(layer, address))

    async def sync(self, layer: BaseChannelLayer, wanted: dict[Address, Any]) -> None:
        if self._receiver and self._receiver.done():
            self._channel, self._receiver, self._joined = None, None, set()
        for address in wanted.keys() - self._joined:
            if not await self.join(layer, address):
                return
        for address in self._joined - wanted.keys():
            if not await _with_timeout(self._leave(layer, address, wanted)):
                return

    async def _join(self, layer: BaseChannelLayer, address: Address) -> None:
        async with self._lock:
            if self._channel is None:
                self._channel = await layer.new_channel()
                self._receiver = event_loop.spawn(_receive(layer, self._channel))
            await layer.group_add(bus.group_name(address), self._channel)
            self._joined.add(address)

    async def _leave(self, layer: BaseChannelLayer, address: Address, wanted: dict[Address, Any]) -> None:
        async with self._lock:
            if self._channel and address not in wanted:
                self._joined.discard(address)
                await layer.group_discard(bus.group_name(address), self._channel)


async def _receive(layer: BaseChannelLayer, channel: str) -> None:
    while True:
        bus.receive(await layer.receive(channel))


async def _with_timeout(call: Awaitable[None]) -> bool:
    try:
        async with asyncio.timeout(bus.LAYER_TIMEOUT / 2):
            await call
    except Exception as error:
        logger.warning("The channel layer is failing, so clients will read the database: %r", error)
        return False
    return True


@prepared.select
def _broadcasts_after(pk: int) -> QuerySet[Broadcast, tuple[int, Json]]:
    return Broadcast.objects.filter(pk__gt=pk).order_by("pk").values_list("pk", "event")


def _newest_broadcast() -> int:
    return Broadcast.objects.aggregate(newest=Max("pk"))["newest"] or 0
