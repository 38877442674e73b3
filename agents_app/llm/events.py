"""Passes a response's server-sent events to the SDK, with a fast path for plain text.

The SDK gets one event at a time. Once a plain text delta has passed through Pydantic AI unchanged, similar
deltas that follow would too, so the turn reads those directly from here. The SDK gets them later as one
merged event, so it still builds the whole response and raises every error.
"""

import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import nullcontext

import httpx2

from agents_app.llm import pacing
from agents_app.llm.deltas import Delta, recognise, with_text
from agents_app.wire.text import Json

_BLANK_LINE = re.compile(rb"\n(?:\n|\r\n?)|\r\r\n?")


class EventStream(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, keep_alive: Callable[[], None]) -> None:
        """Takes the place of the response's own stream."""
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._source = response.stream
        if "Content-Encoding" in response.headers:  # Wrap it in a response of our own, which decompresses it.
            self._body: AsyncIterator[bytes] = httpx2.Response(
                200, headers=response.headers, stream=self._source
            ).aiter_bytes()
            del response.headers["Content-Encoding"]
        else:
            self._body = aiter(self._source)
        response.stream = self
        self._paused = response.extensions.get("paused", nullcontext)
        self._pacer = pacing.pacer()
        self._keep_alive = keep_alive
        self._events: deque[bytes] = deque()
        self._partial = b""
        self._ended = False
        self._error: Exception | None = None
        self._given: Delta | None = None  # The SDK's latest event, if that was a plain delta.
        self._held: list[str] = []  # Text that the turn has had, and the SDK has not.
        self._last_held = b""
        self._shown = 0  # How much of Pydantic AI's upcoming text the turn already has.

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._held or self._events or not self._ended:
            if self._held:
                text, self._held, self._given = "".join(self._held), [], None
                self._shown += len(text)
                yield with_text(self._last_held, text)
            elif self._events:
                event = self._events.popleft()
                self._given = recognise(event)
                self._keep_alive()
                yield event
            else:
                await self._read()
        if self._error:
            raise self._error

    async def aclose(self) -> None:
        if isinstance(self._body, AsyncGenerator):
            await self._body.aclose()
        await self._source.aclose()

    def unseen(self, chunk: Json) -> Json | None:
        """The part of a chunk from Pydantic AI that the turn has not already read through the fast path."""
        if not self._shown or "delta" not in chunk:
            return chunk
        rest = chunk["delta"][self._shown :]
        self._shown = max(self._shown - len(chunk["delta"]), 0)
        return {**chunk, "delta": rest} if rest else None

    def came_through(self, chunks: list[Json]) -> bool:
        """Whether the last chunk is the SDK's latest event, so that Pydantic AI holds nothing back."""
        return self._given is not None and bool(chunks) and chunks[-1].get("delta") == self._given.text

    async def more_text(self) -> str:
        """As `text_at_hand`, once an event has come."""
        if not self._events and not self._ended:
            with self._pacer.waiting_for_text() as released:
                if released:
                    with self._paused():
                        await released
                while not self._events and not self._ended:
                    await self._read()
        return self.text_at_hand()

    def text_at_hand(self) -> str:
        """After `came_through`: the text that has come for that part, or "" if anything else comes next."""
        assert self._given
        events, held, start = self._events, self._held, len(self._held)
        while events and (delta := recognise(events[0])) and delta.envelope == self._given.envelope:
            self._last_held = events.popleft()
            held.append(delta.text)
        return "".join(held[start:])

    async def _read(self) -> None:
        try:
            data = self._partial + await anext(self._body)
        except Exception as error:  # The SDK gets it in its turn, after the events before it.
            self._ended, self._error = True, None if isinstance(error, StopAsyncIteration) else error
            if self._partial:
                self._events.append(self._partial)
            return
        start = 0
        for blank_line in _BLANK_LINE.finditer(data, max(len(self._partial) - 1, 0)):
            self._events.append(data[start : (start := blank_line.end())])
        self._partial = data[start:]
