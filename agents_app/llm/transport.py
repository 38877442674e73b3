"""aiohttp as httpx's transport. httpx's own parses HTTP in Python, and searches its pool for each request."""

import asyncio
import os
import ssl
import weakref
from functools import cache, cached_property

import aiohttp
import httpx2
from yarl import URL

from agents_app.llm.response_body import FAILURES, ResponseBody, translated

KEEP_ALIVE_SECONDS = 5  # As in httpx. Many servers close an idle connection soon after.
MAX_HEADER_BYTES = 100 * 1024  # As in httpx.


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
        if isinstance(answer := request.extensions.get("answer"), Exception):
            raise answer
        assert isinstance(request.stream, httpx2.AsyncByteStream)
        return answer or await Endpoint(self._session, request).send(
            b"".join([piece async for piece in request.stream])
        )

    async def aclose(self) -> None:
        await self._session.close()


class Endpoint:
    """A request without its body. Each response has its own as an extension, to send another body with."""

    def __init__(self, session: aiohttp.ClientSession, request: httpx2.Request) -> None:
        self._session = session
        self._request = httpx2.Request(request.method, request.url)
        self._headers = [item for item in request.headers.multi_items() if item[0] != "content-length"]
        self._limits = limits = request.extensions["timeout"]
        self._timeout = aiohttp.ClientTimeout(connect=limits["connect"], sock_read=limits["read"])
        # aiohttp has no timeout for writing, and starts that for reading when all has been written.
        phases = [limits["connect"], limits["write"], limits["read"]]
        self._limit_of_all = None if None in phases else sum(phases)

    @cached_property
    def _url(self) -> URL:
        return URL(str(self._request.url), encoded=True).with_user(None)  # httpx made a header of that.

    async def send(self, data: bytes) -> httpx2.Response:
        try:
            async with asyncio.timeout(self._limit_of_all):
                response = await self._session.request(
                    self._request.method,
                    self._url,
                    headers=self._headers,
                    data=data or None,
                    allow_redirects=False,
                    timeout=self._timeout,
                )
        except FAILURES as error:
            raise translated(error) from error
        body, reason = ResponseBody(response, self._limits), (response.reason or "").encode(errors="replace")
        return httpx2.Response(
            response.status,
            headers=response.raw_headers,
            stream=body,
            request=self._request,
            extensions={
                "reason_phrase": reason,
                "pause": body.pause.begin,
                "has_arrived": response.content.is_eof,
                "endpoint": self,
            },
        )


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


@cache
def _ssl_context(*environment: str | None) -> ssl.SSLContext:
    """Loading the certificates takes tens of milliseconds. httpx reads those variables itself."""
    return httpx2.create_ssl_context()
