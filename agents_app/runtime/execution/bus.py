"""Publishes what was just committed to the watchers of a conversation, in this process and others.

Any event may be lost. Watchers notice gaps and read the database, so nothing here may slow or fail a turn.
"""

import asyncio
import atexit
import json
import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from uuid import uuid4

from channels.layers import BaseChannelLayer, InMemoryChannelLayer, get_channel_layer
from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver

from agents_app.conf import conf
from agents_app.models import Broadcast
from agents_app.models.conversation import Address
from agents_app.runtime.execution import context
from agents_app.runtime.process import db, event_loop
from agents_app.wire.text import Json, dumps

logger = logging.getLogger(__name__)

LAYER_TIMEOUT = 2
OUTBOX_SIZE = 5000
BATCH_SECONDS = 0.025  # Before each round, so that a first token does not wait for the layer.
PAUSE_PER_STREAM = 0.003  # Keeps the layer to a tenth of a core, however many streams there are.
_MACHINE = uuid4().hex


@dataclass(frozen=True)
class Changed:
    """The conversation's row reached this version."""

    version: int


@dataclass(frozen=True)
class Chunks:
    stream: int  # The turn's `started_version`.
    first: int
    bodies: list[str]


@dataclass(frozen=True)
class Said:
    """A frame from `broadcast()`. The class's name is sent between processes, so it must not change."""

    text: str


@dataclass(frozen=True)
class Began:
    """A client that had the whole history began a turn. Nothing else has changed since version `since`."""

    conversation: int
    since: int
    stream: int
    pk: int
    request_id: str
    reply_id: str


@dataclass(frozen=True)
class Completed:
    """The turn completed and its reply was stored. Nothing else has changed since its stream began."""

    stream: int
    chunks: int
    version: int
    message_ids: list[str]


Event = Changed | Chunks | Said | Began | Completed
"""`Began` and `Completed` stay in this process, where they save a query. A `Changed` follows each."""
Listener = Callable[[Event], object]

_listeners: dict[Address, dict[Listener, asyncio.AbstractEventLoop]] = {}
_outbox: deque[tuple[Address, Event]] = deque(maxlen=OUTBOX_SIZE)
_sender: asyncio.Task[None] | None = None
_batched: dict[Address, Event] = {}
"""What a watcher here already has of a turn. Other processes seldom watch too, so they get it in batches."""
_batcher: asyncio.Task[None] | None = None


def shared_layer() -> BaseChannelLayer | None:
    """The channel layer, if it reaches other processes."""
    alias = conf().CHANNEL_LAYER
    layer = get_channel_layer(alias) if alias in _configured_layers() else None
    return None if isinstance(layer, InMemoryChannelLayer) else layer


@cache  # Channels is slow to say that there is none, and each frame asks.
def _configured_layers() -> frozenset[str]:
    return frozenset(getattr(settings, "CHANNEL_LAYERS", ()))


@receiver(setting_changed)
def _reload(**kwargs: object) -> None:
    _configured_layers.cache_clear()


def group_name(address: Address) -> str:
    return f"agents.{sha256(str(address).encode()).hexdigest()[:40]}"


@contextmanager
def listening(address: Address, listener: Listener) -> Iterator[None]:
    """Call `listener`, on the running loop, with this process's events for the conversation."""
    # Each dict is replaced, never edited, because other threads read it.
    _listeners[address] = {**_listeners.get(address, {}), listener: asyncio.get_running_loop()}
    try:
        yield
    finally:
        if others := {key: loop for key, loop in _listeners.get(address, {}).items() if key != listener}:
            _listeners[address] = others
        else:
            _listeners.pop(address, None)


def publish(address: Address, event: Event) -> None:
    """From any thread, and only after the commit."""
    deliver(address, event)
    if not shared_layer():
        return
    earlier = _batched.pop(address, None)
    if _can_wait(address, event, earlier):
        # Watchers that get chunks which do not follow theirs read the database, as after a `Changed`.
        latest = Changed(event.stream) if isinstance(event, Began) else event
        _batched[address] = _joined(earlier, event) or latest
        if not isinstance(earlier, Chunks):
            event_loop.call_soon(_start_batching)
        return
    # After a `Changed`, watchers read the chunks from the database.
    if earlier and not isinstance(event, Changed):
        _outbox.append((address, earlier))
    _outbox.append((address, event))
    event_loop.call_soon(_start_sending)


def _can_wait(address: Address, event: Event, earlier: Event | None) -> bool:
    """A `Began` waits as the `Changed` that follows it, which is then equal to what is waiting."""
    return isinstance(event, Began) or (
        address in _listeners and (isinstance(event, Chunks) or event == earlier)
    )


def _joined(earlier: Event | None, event: Event) -> Chunks | None:
    """Both as one, if the second's chunks directly follow the first's."""
    if not (isinstance(earlier, Chunks) and isinstance(event, Chunks)):
        return None
    follows = (earlier.stream, earlier.first + len(earlier.bodies)) == (event.stream, event.first)
    return Chunks(event.stream, earlier.first, earlier.bodies + event.bodies) if follows else None


def broadcast(address: Address, text: str) -> None:
    with db.atomic():
        context.fence()
        if not shared_layer():
            Broadcast.objects.stale().delete()
            Broadcast.objects.create(event=_encode(address, Said(text)))
        db.after_commit(lambda: publish(address, Said(text)))


def receive(message: Json) -> None:
    """Deliver an event that another process sent through the channel layer or the database."""
    if message.get("origin") != _origin():
        (agent, name), kind, fields = json.loads(message["event"])
        deliver(Address(agent, name), {"Changed": Changed, "Chunks": Chunks, "Said": Said}[kind](**fields))


def deliver(address: Address, event: Event) -> None:
    """Deliver an event to this process's listeners only."""
    for listener, loop in _listeners.get(address, {}).items():
        if isinstance(event, Chunks) and event_loop.is_running_on(loop):
            listener(event)
        else:
            with suppress(RuntimeError):  # Its loop has closed.
                event_loop.call_on(loop, listener, event)


def _origin() -> str:
    return f"{_MACHINE}.{os.getpid()}"


def _encode(address: Address, event: Event) -> Json:
    body = dumps([address, type(event).__name__, vars(event)])
    return {"type": "agents.event", "origin": _origin(), "event": body}


def _start_sending() -> None:
    global _sender
    if _sender is None or _sender.done() or _sender.get_loop() is not asyncio.get_running_loop():
        _sender = event_loop.spawn(_send())


def _start_batching() -> None:
    global _batcher
    if _batcher is None or _batcher.done() or _batcher.get_loop() is not asyncio.get_running_loop():
        _batcher = event_loop.spawn(_send_batched())


async def _send_batched() -> None:
    while addresses := list(_batched):
        await asyncio.sleep(BATCH_SECONDS)
        for address in addresses:
            await asyncio.sleep(PAUSE_PER_STREAM)
            if event := _batched.pop(address, None):
                _outbox.append((address, event))
                _start_sending()


async def _send() -> None:
    while _outbox and (layer := shared_layer()):
        try:
            for address, event in _empty_outbox():
                async with asyncio.timeout(LAYER_TIMEOUT):
                    await layer.group_send(group_name(address), _encode(address, event))
        except Exception as error:
            logger.warning("The channel layer is failing, so clients will read the database: %r", error)
            _outbox.clear()
            await asyncio.sleep(1)


def _empty_outbox() -> list[tuple[Address, Event]]:
    """A turn's chunks are joined, so that a process which is behind has less to send, and catches up."""
    events: list[tuple[Address, Event]] = []
    latest: dict[Address, int] = {}
    for _ in range(len(_outbox)):
        address, event = _outbox.popleft()
        if address in latest and (joined := _joined(events[latest[address]][1], event)):
            events[latest[address]] = address, joined
        else:
            latest[address] = len(events)
            events.append((address, event))
    return events


async def _flush() -> None:
    _start_sending()
    assert _sender is not None
    await _sender


@atexit.register
def _flush_at_exit() -> None:
    """Otherwise a command that broadcasts and then exits would lose its message."""
    if (_outbox or (_sender and not _sender.done())) and event_loop.get().is_running():
        with suppress(TimeoutError):
            event_loop.submit(_flush()).result(LAYER_TIMEOUT)
