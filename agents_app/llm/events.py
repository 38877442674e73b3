"""Passes a response's server-sent events to the SDK, with a fast path for plain text.

The SDK gets one event at a time. Once a plain text delta has passed through Pydantic AI unchanged, similar
deltas that follow would too, so the turn reads those directly from here. The SDK gets them later as one
merged event, so it still builds the whole response and raises every error.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable

import httpx2

from agents_app.llm import pacing
from agents_app.llm.deltas import Delta, recognise
from agents_app.wire.text import Json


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
        self._pause: Callable[[], None] = response.extensions.get("pause", lambda: None)
        self._pacer = pacing.pacer()
        self._keep_alive = keep_alive
        self._events: deque[bytes] = deque()
        self._partial = bytearray()
        self._after_cr = False
        self._is_first = True
        self._ended = False
        self._error: Exception | None = None
        self._given: Delta | None = None  # The SDK's latest event, if that was a plain delta.
        self._held: list[str] = []  # Text that the turn has had, and the SDK has not.
        self._last_held = b""
        self._shown = 0  # How much of Pydantic AI's upcoming text the turn already has.

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (event := await self.next_event()) is not None:
            yield event + b"\n\n"
        if self._partial:
            self._given = None
            yield bytes(self._partial)
        if self._error:
            raise self._error

    async def aclose(self) -> None:
        if isinstance(self._body, AsyncGenerator):
            await self._body.aclose()
        await self._source.aclose()

    async def next_event(self) -> bytes | None:
        """The SDK's next whole event. After the last, iterating gives what is left, and raises any error."""
        if self._held:
            assert self._given
            merged = self._given.like(self._last_held, text := "".join(self._held))
            self._held, self._given = [], None
            self._shown += len(text)
            return merged
        while not self._events:
            if self._ended:
                return None
            await self._read()
        self._keep_alive()
        event = self._events.popleft()
        if self._is_first:
            self._is_first = False
            return self._opening(event)
        self._given = recognise(event)
        return event

    def put_back(self, event: bytes) -> None:
        self._events.appendleft(event)

    def _opening(self, event: bytes) -> bytes:
        """A chat completion's first event, as one with the plain text that is right behind it."""
        if self._events and (delta := recognise(self._events[0])) and delta.makes_needless(event):
            event, self._given = self._events.popleft(), delta
        else:
            self._given = recognise(event)
        # Pydantic AI may drop leading space that comes by itself.
        if (given := self._given) and not given.text.isspace() and self.text_at_hand():
            self._given = given._replace(text="".join([given.text, *self._held]))
            self._held = []  # The SDK gets it now, and the turn from the SDK.
            return given.like(event, self._given.text)
        return event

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
            released = self._pacer.join()
            try:
                if released:
                    self._pause()
                    await released
                while not self._events and not self._ended:
                    await self._read()
            finally:
                self._pacer.leave()
        return self.text_at_hand()

    def text_at_hand(self) -> str:
        """After `came_through`: the text that has come for that part, or "" if anything else comes next."""
        assert self._given
        events, held, start = self._events, self._held, len(self._held)
        while events and (text := self._given.text_of_next(events[0])):
            self._last_held = events.popleft()
            held.append(text)
        return "".join(held[start:])

    async def _read(self) -> None:
        try:
            data = await anext(self._body)
        except Exception as error:  # The SDK gets it in its turn, after the events before it.
            self._ended, self._error = True, None if isinstance(error, StopAsyncIteration) else error
            return
        if self._after_cr or b"\r" in data:
            data = self._with_plain_line_ends(data)
        searched = max(len(self._partial) - 1, 0)
        self._partial += data
        if self._partial.find(b"\n\n", searched) >= 0:
            *events, rest = bytes(self._partial).split(b"\n\n")
            self._events += events
            self._partial[:] = rest

    def _with_plain_line_ends(self, data: bytes) -> bytes:
        """A line may end in CR, LF or both, and a read may end between the two."""
        rest = data.removeprefix(b"\n") if self._after_cr else data
        if data:
            self._after_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
