"""Reads an aiohttp response for httpx, with httpx's timeout and errors."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
import httpx2

from agents_app.llm import internals

# The first that matches counts.
_ERRORS: dict[type[Exception], type[httpx2.TransportError]] = {
    aiohttp.ConnectionTimeoutError: httpx2.ConnectTimeout,
    aiohttp.SocketTimeoutError: httpx2.ReadTimeout,
    TimeoutError: httpx2.WriteTimeout,
    aiohttp.ClientConnectorError: httpx2.ConnectError,
    aiohttp.NonHttpUrlClientError: httpx2.UnsupportedProtocol,
    OSError: httpx2.ReadError,
    aiohttp.ClientError: httpx2.RemoteProtocolError,
    aiohttp.http.HttpProcessingError: httpx2.RemoteProtocolError,
    ValueError: httpx2.LocalProtocolError,
}
FAILURES = tuple(_ERRORS)


def translated(error: Exception) -> httpx2.TransportError:
    return next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))(str(error))


class ResponseBody(httpx2.AsyncByteStream):
    """It times its reads with one timer, where aiohttp would set a new one for each."""

    def __init__(self, response: aiohttp.ClientResponse, limits: dict[str, float | None]) -> None:
        self._response = response
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._bytes_read = 0
        self.pause = _Pause(response)
        response.content.on_eof(self.pause.end)  # The connection goes back to the pool.
        self._timer: asyncio.TimerHandle | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # Only now, since Anthropic's SDK changes the limit once the response has begun.
        if (timeout := self._limits["read"]) and internals.stop_timing_reads(self._response):
            self._check_silence(timeout)
        content = self._response.content
        try:
            while True:
                self.pause.fetch()
                self._waiting_since = self._loop.time()
                data = await content.readany()
                self._waiting_since = None
                if not data:
                    return
                self._bytes_read += len(data)
                yield data
        except FAILURES as error:
            if data := internals.unread_bytes(content):
                yield data
            raise translated(error) from error

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.pause.end()  # Closing TLS needs to read.
        self._response.release()  # This closes the connection, unless the body has come in full.

    def _check_silence(self, timeout: float) -> None:
        content = self._response.content
        # After the loop has stalled, bytes may have come that the reader has not been woken for.
        busy = content.total_bytes > self._bytes_read or content.is_eof()
        silence = 0 if busy or self._waiting_since is None else self._loop.time() - self._waiting_since
        if silence < timeout:
            self._timer = self._loop.call_later(timeout - silence, self._check_silence, timeout)
        else:
            content.set_exception(aiohttp.SocketTimeoutError("The server fell silent."))


class _Pause:
    """Leaves a response's bytes with the operating system, so that they are fetched in one larger read."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._transport: asyncio.Transport | None = None
        self._direct: internals.DirectReads | None = None

    def begin(self) -> None:
        if self._transport or not (connection := self._response.connection) or not connection.transport:
            return
        self._transport = connection.transport
        if not self._direct:
            self._direct = internals.DirectReads.of(self._transport)
        if self._direct:
            self._direct.stop_watching()
        else:
            self._transport.pause_reading()

    def fetch(self) -> None:
        """Before a read. The pause goes on if that finds more of the body at hand."""
        if self._transport and self._direct:
            content = self._response.content
            before = content.total_bytes
            self._direct.read()
            if content.total_bytes > before:
                return
        self.end()

    def end(self) -> None:
        if transport := self._transport:
            self._transport = None
            if self._direct:
                self._direct.watch()
            else:
                transport.resume_reading()
