"""Sends a streaming request past the layers of OpenAI's SDK and httpx, once they have sent one like it.

Pydantic AI still gives the arguments, and the SDK still builds the events. It is also handed any answer other
than a stream, as if it had made the request, so that it raises every error.
"""

import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from types import FunctionType, MethodType
from typing import Any, NamedTuple, cast

import httpx2
import openai
from django.views.decorators.debug import sensitive_variables
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent

from agents_app.llm import deltas, internals
from agents_app.llm.client import Exchange, current_exchange
from agents_app.llm.events import EventStream
from agents_app.llm.sdk_requests import Heads, plain_json
from agents_app.llm.transport import Endpoint
from agents_app.wire.text import Json

_NOT_IN_BODY = ("extra_headers", "extra_query", "timeout")
_sdk_logger = logging.getLogger("openai")


def install(sdk: openai.AsyncOpenAI, client: httpx2.AsyncClient) -> None:
    resources: Any = {sdk.chat.completions: ChatCompletionChunk, sdk.responses: ResponseStreamEvent}
    for resource, event_type in resources.items():
        resource.create = _Create(sdk, client, resource, event_type)


class _Route(NamedTuple):
    endpoint: Endpoint
    fields: list[str]
    """Those of the body, in the SDK's order."""


class _Create:
    def __init__(self, sdk: Any, client: httpx2.AsyncClient, resource: Any, event_type: Any) -> None:
        self._sdk = sdk
        self._client = client
        self._resource = resource
        self._event_type = event_type
        self._routes: Heads[_Route] = Heads(sdk, client.cookies)

    @sensitive_variables()
    async def __call__(self, **arguments: Any) -> Any:
        given = {k: v for k, v in arguments.items() if not isinstance(v, (openai.Omit, openai.NotGiven))}
        exchange, options = current_exchange(), [given.pop(name, None) for name in _NOT_IN_BODY]
        if not (exchange and given.get("stream")) or self._is_observed():
            return await self._through_sdk(**arguments)
        extra = given.pop("extra_body", None) or {}
        fields = {**given, **extra}
        if not (route := self._routes.get(key := self._routes.key(options, list(fields)))):
            stream = await self._through_sdk(**arguments)
            if route := _route_if_sent(fields, stream.response):
                self._routes[key] = route
            return stream
        if not (body := plain_json({name: fields[name] for name in route.fields})):
            return await self._through_sdk(**arguments)
        if response := await self._send(exchange, route.endpoint, body):
            return _Stream(cast_to=self._event_type, response=response, client=self._sdk)
        try:
            return await self._through_sdk(**arguments)
        finally:
            if isinstance(unread := exchange.answer, httpx2.Response):
                await unread.aclose()

    async def _through_sdk(self, **arguments: Any) -> Any:
        """The SDK walks each argument beside its type annotation, except for `extra_body`."""
        if tools := arguments.get("tools"):
            arguments.update(tools=[], extra_body={"tools": tools, **(arguments.get("extra_body") or {})})
        return await self._sdks_create(**arguments)

    @property
    def _sdks_create(self) -> MethodType:
        return MethodType(type(self._resource).create, self._resource)

    async def _send(self, exchange: Exchange, endpoint: Endpoint, body: bytes) -> httpx2.Response | None:
        """None if the answer is not a stream. It is then left in the exchange."""
        try:
            response = await endpoint.send(exchange.rewrite(body) if exchange.rewrite else body)
        except httpx2.TransportError as error:
            exchange.answer = error
            return None
        if not exchange.receive(response):
            exchange.answer = response
            return None
        if "Set-Cookie" in response.headers:
            self._client.cookies.extract_cookies(response)
        return response

    def _is_observed(self) -> bool:
        """Sentry and the like wrap these, and must see each request."""
        methods = (self._sdks_create, self._sdk.post, self._sdk.request, self._client.send)
        return _sdk_logger.isEnabledFor(logging.DEBUG) or not all(map(_is_the_librarys, methods))


class _Stream(openai.AsyncStream[Any]):
    """The events are already split. The SDK's own reader takes over from the first that is not ordinary."""

    async def __stream__(self) -> AsyncIterator[Any]:
        events, build = self.response.stream, internals.event_builder(self)
        assert isinstance(events, EventStream)
        while build and (event := await events.next_event()) is not None:
            if event == b"data: [DONE]" and self.response.extensions["has_arrived"]():
                return
            if not (data := deltas.object_of(event)) or data.get("error"):
                events.put_back(event)
                break
            yield build(data=data)
        async with aclosing(cast(AsyncGenerator[Any, None], super().__stream__())) as rest:
            async for item in rest:
                yield item


def _is_the_librarys(method: Any) -> bool:
    """A wrapper copies its function's `__module__`, but not its globals."""
    function = method.__func__ if type(method) is MethodType else None
    return type(function) is FunctionType and function.__globals__["__name__"].startswith(
        ("openai.", "httpx2.")
    )


def _route_if_sent(fields: Json, response: httpx2.Response) -> _Route | None:
    """Where the SDK's request went, if it had those fields, and met no proxy or redirect."""
    endpoint: Endpoint | None = None if response.history else response.extensions.get("endpoint")
    if not (endpoint and (body := plain_json(fields))):
        return None
    sent = json.loads(response.request.content)
    return _Route(endpoint, list(sent)) if sent == json.loads(body) else None
