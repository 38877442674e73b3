"""Makes Daphne's `send` wait for a slow client, as other servers' does, instead of buffering without end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from agents_app.live import compat

logger = logging.getLogger(__name__)

Send = Callable[[Any], Awaitable[None]]

SLOW_CLIENT_SECONDS = 30
STREAM_HEADER = "x-vercel-ai-ui-message-stream"


class _Sender:
    """A Twisted push producer: the transport pauses it while its buffer is full."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._open = asyncio.Event()
        self._open.set()
        self._daphne = compat.daphne_connection(send)

    async def _send_when_open(self, message: Any) -> None:
        if self._daphne and self._open.is_set():
            await self._send(message)
        else:
            async with asyncio.timeout(SLOW_CLIENT_SECONDS):
                await self._open.wait()
                await self._send(message)

    def pauseProducing(self) -> None:
        self._open.clear()

    def resumeProducing(self) -> None:
        self._open.set()

    stopProducing = resumeProducing


class SocketSender(_Sender):
    def __init__(self, send: Send) -> None:
        super().__init__(send)
        if self._daphne:
            self._daphne.register_on_socket(self)
            self._daphne.shorten_writes()

    def send_at_once(self, frames: Iterable[str]) -> bool:
        """False, with no frame taken, if that would need a wait."""
        return bool(self._daphne and self._open.is_set() and self._daphne.send_texts(frames))

    async def send(self, message: Any) -> None:
        if message["type"] == "websocket.send":
            await self._send_when_open(message)
        elif message["type"] == "websocket.close" and self._daphne and not self._open.is_set():
            self._daphne.abort_socket()  # A close frame would queue behind the data that it is not reading.
        else:
            await self._send(message)


class StreamSender(_Sender):
    """For a reply's server-sent events. Other responses pass as they are."""

    _is_reply = False

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            self._is_reply = any(name == STREAM_HEADER.encode() for name, _ in message.get("headers", ()))
            if self._is_reply and self._daphne:
                self._daphne.register_on_response(self)
        elif self._is_reply and message.get("more_body"):
            return await self._send_or_cut_off(message)
        elif self._is_reply and self._daphne:
            self._daphne.unregister_from_response()
        return await self._send(message)

    async def _send_or_cut_off(self, message: Any) -> None:
        try:
            await self._send_when_open(message)
        except TimeoutError:
            if not (self._daphne and self._daphne.abort_response()):  # Django then cancels the response.
                raise
            logger.warning("A client has stopped reading its reply, and is cut off.")
