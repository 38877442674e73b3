"""Converts a history to model messages, and caches segments of it for later turns.

A segment is only reused if its messages are byte for byte the same, so an edit needs no invalidation.
"""

import marshal
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple

from cachetools import LRUCache
from pydantic_ai.messages import ModelMessage, ModelResponse

from agents_app.llm.prices import history_length
from agents_app.llm.prompt import convert
from agents_app.llm.splicing import PLACEHOLDER, Serialised, Serialiser
from agents_app.wire.messages import text_of
from agents_app.wire.text import Json

CACHE_BYTES = 32 * 2**20
# The minimum. The newest messages are converted for each request until there are this many.
SEGMENT_MESSAGES = 8
_OBJECT_BYTES = 1000  # About what Python needs for a segment or a converted message, apart from its text.


class _Source(NamedTuple):
    digest: bytes
    size: int


@dataclass(frozen=True, kw_only=True, slots=True)
class _Segment:
    """A run of whole exchanges. It starts at a user message that follows a reply, and ends before another."""

    count: int
    source: _Source
    size: int
    """About how many bytes it takes in the cache."""
    content: Serialised | list[ModelMessage]
    call_ids: frozenset[str]
    length: int


# By the serialiser's key and the id of the first message.
_cache: LRUCache[tuple[bytes, object], _Segment] = LRUCache(CACHE_BYTES, attrgetter("size"))
_lock = threading.Lock()


@dataclass
class Converted:
    messages: list[ModelMessage] = field(default_factory=list)
    runs: list[list[Serialised]] = field(default_factory=list)
    """What each placeholder among the messages stands for."""
    length: int = 0
    call_ids: set[str] = field(default_factory=set)

    def add_messages(self, history: Sequence[Json]) -> None:
        self.messages += convert(history, self.call_ids)
        self.length += history_length(history)

    def add_segment(self, segment: _Segment) -> bool:
        """Add a cached segment. Returns False if the earlier messages would have changed how it converts."""
        if not self.call_ids.isdisjoint(segment.call_ids):
            return False
        if not isinstance(segment.content, Serialised):
            self.messages += segment.content
        elif not (self.messages and isinstance(self.messages[-1], ModelResponse)):
            return False
        elif self.messages[-1] is PLACEHOLDER[-1]:
            self.runs[-1].append(segment.content)
        else:
            self.messages += PLACEHOLDER
            self.runs.append([segment.content])
        self.call_ids |= segment.call_ids
        self.length += segment.length
        return True


async def convert_history(history: Sequence[Json], serialiser: Serialiser) -> Converted:
    converted = Converted()
    start = _next_exchange(history, 1) if len(history) > SEGMENT_MESSAGES else len(history)
    converted.add_messages(history[:start])  # Pydantic AI treats the first request differently.
    if start == len(history):
        return converted
    segments = _Segments(history, serialiser)
    while start < len(history):
        segment = segments.cached(start)
        end = start + segment.count if segment else segments.end_of_new(start)
        segment = segment or await segments.make(start, end)
        if not (segment and converted.add_segment(segment)):
            converted.add_messages(history[start:end])
        start = end
    return converted


class _Segments:
    def __init__(self, history: Sequence[Json], serialiser: Serialiser) -> None:
        key = serialiser.key()
        self._history = history
        self._serialiser = serialiser if key else None
        self._key = sha256(key.encode()).digest() if key else b""

    def cached(self, start: int) -> _Segment | None:
        with _lock:
            segment = _cache.get((self._key, self._history[start]["id"]))
        if segment is None or not _starts_exchange(self._history, end := start + segment.count):
            return None
        return segment if _source(self._history[start:end]) == segment.source else None

    def end_of_new(self, start: int) -> int:
        """A new segment ends where a cached one starts, so that a moving window does not rebuild them all."""
        end = _next_exchange(self._history, start + 1)
        while end - start < SEGMENT_MESSAGES and end < len(self._history) and not self.cached(end):
            end = _next_exchange(self._history, end + 1)
        return end

    async def make(self, start: int, end: int) -> _Segment | None:
        history = self._history[start:end]
        if len(history) < SEGMENT_MESSAGES or end == len(self._history) or not (source := _source(history)):
            return None
        call_ids: set[str] = set()
        messages = convert(history, call_ids)
        serialised = await self._serialiser.serialise(messages) if self._serialiser else None
        size = len(serialised.items) if serialised else source.size + _OBJECT_BYTES * len(messages)
        segment = _Segment(
            count=len(history),
            source=source,
            size=_OBJECT_BYTES + size,
            content=serialised or messages,
            call_ids=frozenset(call_ids),
            length=history_length(history),
        )
        with _lock, suppress(ValueError):  # It is larger than the cache.
            _cache[self._key, history[0]["id"]] = segment
        return segment


def _source(history: Sequence[Json]) -> _Source | None:
    """What the messages are compared by. `==` would take 1 for True, and miss a change in place.

    Marshal's version 2 is used because later ones encode which objects are shared.
    """
    try:
        data = marshal.dumps(list(history), 2)
    except ValueError:  # A site has put something other than plain JSON in a message.
        return None
    return _Source(sha256(data).digest(), len(data))


def _next_exchange(history: Sequence[Json], start: int) -> int:
    return next((i for i in range(start, len(history)) if _starts_exchange(history, i)), len(history))


def _starts_exchange(history: Sequence[Json], index: int) -> bool:
    return (
        index < len(history)
        and history[index]["role"] == "user"
        and history[index - 1]["role"] == "assistant"
        and bool(text_of(history[index]).strip())
    )
