"""aiohttp as httpx's transport. httpx's own parses HTTP in Python, and searches its pool for each request."""

import asyncio
import os
import ssl
import weakref
from collections.abc import AsyncIterator
from functools import cache, cached_property, lru_cache

import aiohttp
import httpx2
from yarl import URL

from agents_app.llm import internals

KEEP_ALIVE_SECONDS = 5  # As in httpx. Many servers close an idle connection soon after.
MAX_HEADER_BYTES = 100 * 1024  # As in httpx.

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
_FAILURES = tuple(_ERRORS)


class Transport(httpx2.AsyncBaseTransport):
    """For requests that go through no proxy. It belongs to the loop that first uses it."""

    def __init__(self) -> None:
        self._ssl_context = _ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            # Without a limit of its own: that on running turns is the one that counts.
            connector=_Connector(limit=0, ssl=self._ssl_context, keepalive_timeout=KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),  # httpx sees to cookies, compression and redirects.
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        weakref.finalize(self, session.detach)  # It lasts as long as its loop, and nobody closes it.
        return session

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        assert isinstance(request.stream, httpx2.AsyncByteStream)
        limits = request.extensions["timeout"]
        phases = [limits["connect"], limits["write"], limits["read"]]
        try:
            # aiohttp has no timeout for writing, and starts that for reading when all has been written.
            async with asyncio.timeout(None if None in phases else sum(phases)):
                response = await self._session.request(
                    request.method,
                    _address(str(request.url)),
                    headers=request.headers.multi_items(),
                    data=b"".join([piece async for piece in request.stream]) or None,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(connect=limits["connect"], sock_read=limits["read"]),
                )
        except _FAILURES as error:
            raise _translated(error) from error
        body, reason = _Body(response, limits["read"]), (response.reason or "").encode(errors="replace")
        extensions = {"reason_phrase": reason, "paused": _Paused(response)}
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=body, extensions=extensions
        )

    async def aclose(self) -> None:
        await self._session.close()


class SharedTransport(httpx2.AsyncBaseTransport):
    """One pool of connections on each event loop, for any number of clients. None of them closes it."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (loop := asyncio.get_running_loop()) not in _shared:
            for closed in [other for other in list(_shared) if other.is_closed()]:
                _shared.pop(closed, None)
            _shared[loop] = Transport()
        return await _shared[loop].handle_async_request(request)


_shared: dict[asyncio.AbstractEventLoop, Transport] = {}


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: object = None) -> None:
        """Idle connections at exit are no fault, and aiohttp would log an error."""


class _Body(httpx2.AsyncByteStream):
    """It times its reads with one timer, where aiohttp would set a new one for each."""

    def __init__(self, response: aiohttp.ClientResponse, timeout: float | None) -> None:
        self._response = response
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._bytes_read = 0
        self._timer: asyncio.TimerHandle | None = None
        if timeout and internals.stop_timing_reads(response):
            self._check_silence(timeout)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content = self._response.content
        try:
            while True:
                self._waiting_since = self._loop.time()
                data = await content.readany()
                self._waiting_since = None
                if not data:
                    return
                self._bytes_read += len(data)
                yield data
        except _FAILURES as error:
            if data := internals.unread_bytes(content):
                yield data
            raise _translated(error) from error

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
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


class _Paused:
    """Stops reading for a block, so that the operating system buffers the data for one larger read."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __enter__(self) -> None:
        connection = self._response.connection
        self._transport = connection.transport if connection else None
        if self._transport:
            self._transport.pause_reading()

    def __exit__(self, *exc_info: object) -> None:
        if self._transport:
            self._transport.resume_reading()


@lru_cache
def _address(url: str) -> URL:
    return URL(url, encoded=True).with_user(None)  # httpx made a header of that.


@cache
def _ssl_context(*environment: str | None) -> ssl.SSLContext:
    """Loading the certificates takes tens of milliseconds. httpx reads those variables itself."""
    return httpx2.create_ssl_context()


def _translated(error: Exception) -> httpx2.TransportError:
    return next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))(str(error))
