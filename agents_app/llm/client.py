"""The HTTP client for the providers' SDKs. Its hooks let a step rewrite the request and read the response."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2
from pydantic_ai.models import Model, create_async_httpx2_client

from agents_app.llm import internals
from agents_app.llm.events import EventStream
from agents_app.llm.transport import SharedTransport, Transport

_exchange: ContextVar["Exchange | None"] = ContextVar("exchange", default=None)


@dataclass(kw_only=True)
class Exchange:
    keep_alive: Callable[[], None]
    """Called as the response arrives. The SDKs drop pings, which are all that a model sends as it thinks."""
    rewrite: Callable[[bytes], bytes] | None = None
    """Gives the body to send, from the one that the SDK built."""
    events: EventStream | None = None
    """The response's, if it is a stream and came through one of these clients."""
    answer: httpx2.Response | httpx2.TransportError | None = None
    """What the next request gets without being sent, because it has been sent already."""

    def receive(self, response: httpx2.Response) -> bool:
        """Returns whether the response is a stream of events."""
        streams = response.is_success and "text/event-stream" in response.headers.get("Content-Type", "")
        self.events = EventStream(response, self.keep_alive) if streams else None
        return streams

    @contextmanager
    def sending(self) -> Iterator[None]:
        token = _exchange.set(self)
        try:
            yield
        finally:
            _exchange.reset(token)


current_exchange = _exchange.get


def new_client(*, shared: bool = False) -> httpx2.AsyncClient:
    client = create_async_httpx2_client()
    internals.set_direct_transport(client, SharedTransport() if shared else Transport())
    client.event_hooks["request"].append(_on_request)
    client.event_hooks["response"].append(_on_response)
    return client


def share_connections(model: Model) -> None:
    """For a model that the site may build anew for each turn. A client of the site's is left alone."""
    if client := internals.default_client_of(model):
        internals.set_direct_transport(client, SharedTransport())


def watch_client(model: Model) -> None:
    """For a client that is not ours. The hook does nothing to the site's own requests."""
    if (client := internals.http_client_of(model)) and _watch not in client.event_hooks["response"]:
        client.event_hooks["response"].append(_watch)


class _Watched(httpx2.AsyncByteStream):
    def __init__(self, source: httpx2.AsyncByteStream, keep_alive: Callable[[], None]) -> None:
        self._source = source
        self._keep_alive = keep_alive

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._source:
            self._keep_alive()
            yield data

    async def aclose(self) -> None:
        await self._source.aclose()


async def _watch(response: httpx2.Response) -> None:
    if (exchange := _exchange.get()) and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Watched(response.stream, exchange.keep_alive)


async def _on_request(request: httpx2.Request) -> None:
    if not (exchange := _exchange.get()):
        return
    if exchange.rewrite:
        body = exchange.rewrite(request.content)
        request.stream = httpx2.ByteStream(body)
        request.headers["Content-Length"] = str(len(body))
    request.extensions["answer"], exchange.answer = exchange.answer, None


async def _on_response(response: httpx2.Response) -> None:
    if exchange := _exchange.get():
        exchange.receive(response)
