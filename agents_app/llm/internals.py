"""Every use that the model layer makes of a library's private names. If one is gone, it warns."""

import asyncio
import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

import aiohttp
import httpx2
from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

logger = logging.getLogger(__name__)

_APIS = {"AnthropicModel": "messages", "OpenAIChatModel": "chat", "OpenAIResponsesModel": "responses"}
_SLOW_REQUESTS = "Requests to models take more CPU."
_SLOW_HISTORY = "Long conversations take more CPU."


def set_direct_transport(client: httpx2.AsyncClient, transport: httpx2.AsyncBaseTransport) -> None:
    """A client that is built with a transport ignores the environment's proxies."""
    if hasattr(client, "_transport"):
        client._transport = transport
    else:
        _warn("httpx2.AsyncClient._transport", _SLOW_REQUESTS)


def http_client_of(model: Model) -> httpx2.AsyncClient | None:
    """That of OpenAI's or Anthropic's SDK."""
    client = getattr(getattr(model, "client", None), "_client", None)
    return client if isinstance(client, httpx2.AsyncClient) else None


def wrap_request_building(model: Any, wrap: Callable[[Any], Any]) -> None:
    """Wraps the method with which OpenAI's or Anthropic's SDK makes an httpx request."""
    if hasattr(model.client, "_build_request"):
        model.client._build_request = wrap(model.client._build_request)
    else:
        _warn(f"{type(model.client).__name__}._build_request", _SLOW_REQUESTS)


def event_builder(stream: Any) -> Callable[..., object] | None:
    """What a stream of OpenAI's SDK makes an event of its `data` with."""
    try:
        return partial(
            stream._client._process_response_data, cast_to=stream._cast_to, response=stream.response
        )
    except AttributeError as error:
        _warn(f"{type(error.obj).__name__}.{error.name}", _SLOW_REQUESTS)
        return None


def default_client_of(model: Model) -> httpx2.AsyncClient | None:
    """The client that the model's provider made because it was given none."""
    client = getattr(model.provider, "_own_http_client", None)
    return client if isinstance(client, httpx2.AsyncClient) else None


def stop_timing_reads(response: aiohttp.ClientResponse) -> bool:
    """From the next bytes on. False if nothing is left to read, or aiohttp goes on timing."""
    if response.connection is None or (protocol := response.connection.protocol) is None:
        return False
    if not hasattr(protocol, "read_timeout"):
        _warn("aiohttp.ResponseHandler.read_timeout", _SLOW_REQUESTS)
        return False
    protocol.read_timeout = None
    return True


class DirectReads:
    """Reads a connection on demand. For the event loop to watch and stop watching it takes system calls."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport

    @classmethod
    def of(cls, transport: Any) -> Self | None:
        """None on an event loop other than asyncio's selector loop, or if the connection is lost."""
        beneath_tls = getattr(getattr(transport, "_ssl_protocol", None), "_transport", transport)
        loop = asyncio.get_running_loop()
        needed = [(beneath_tls, "_read_ready"), (beneath_tls, "_sock_fd"), (loop, "_remove_reader")]
        if all(hasattr(owner, name) for owner, name in needed):
            return cls(beneath_tls)
        if beneath_tls and isinstance(loop, asyncio.SelectorEventLoop):
            _warn("asyncio._SelectorSocketTransport._read_ready", "Many streams take more CPU.")
        return None

    def read(self) -> None:
        """Gives the protocol what has arrived, if anything has."""
        if self._transport.is_reading():
            self._transport._read_ready()

    def stop_watching(self) -> None:
        """Not `pause_reading`, which aiohttp undoes with each read."""
        if not self._transport.is_closing():  # Or its descriptor may be another socket's by now.
            self._transport._loop._remove_reader(self._transport._sock_fd)

    def watch(self) -> None:
        if self._transport.is_reading():
            self._transport.pause_reading()
            self._transport.resume_reading()


def unread_bytes(content: aiohttp.StreamReader) -> bytes:
    """What came before a connection failed. aiohttp's readers raise the error first."""
    if hasattr(content, "_buffer"):
        return b"".join(content._buffer)
    _warn("aiohttp.StreamReader._buffer", "A reply that is cut off may lose its last words.")
    return b""


def is_traced() -> bool:
    """Whether `Agent.instrument_all()` has Pydantic AI record each request's messages."""
    if hasattr(Agent, "_instrument_default"):
        return bool(Agent._instrument_default)
    _warn("pydantic_ai.Agent._instrument_default", _SLOW_HISTORY)
    return True


async def map_messages(
    model: Any, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
) -> list[Any] | None:
    """The messages as the model's API takes them."""
    try:
        match api_of(model):
            case "chat":
                mapped = await model._map_messages(messages, parameters, model_settings=settings)
            case "responses":
                _, mapped = await model._map_messages(messages, settings, parameters)
            case _:
                _, mapped = await model._map_message(messages, parameters, settings)
    except (AttributeError, TypeError, ValueError):
        _warn(f"{type(model).__name__}._map_messages", _SLOW_HISTORY)
        return None
    return list(mapped)


def api_of(model: Model) -> str | None:
    """By the names of its classes, since importing those needs their SDKs."""
    return next((_APIS[base.__name__] for base in type(model).__mro__ if base.__name__ in _APIS), None)


@cache
def _warn(name: str, consequence: str) -> None:
    logger.warning("The installed version of a library has no %s. %s", name, consequence)
