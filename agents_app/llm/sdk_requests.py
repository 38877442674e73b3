"""Spares a provider's SDK the work that comes out the same for each request."""

from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
from cachetools import LRUCache
from django.views.decorators.debug import sensitive_variables

from agents_app.llm import internals
from agents_app.wire.text import dumps

KEPT_HEADS = 16

Build = Callable[..., httpx2.Request]


def shorten(model: Any) -> None:
    """Only for a model that we built, since this changes its client."""
    match internals.api_of(model):
        case "chat":
            _send_tools_as_they_are(model.client.chat.completions)
        case "responses":
            _send_tools_as_they_are(model.client.responses)
    if client := internals.http_client_of(model):
        internals.wrap_request_building(model, partial(_reusing_heads, model.client, client.cookies))


def _send_tools_as_they_are(resource: Any) -> None:
    """OpenAI's SDK walks each argument beside its type annotation, except for `extra_body`."""
    create = resource.create

    async def create_directly(**arguments: Any) -> Any:
        if tools := arguments.get("tools"):
            arguments.update(tools=[], extra_body={"tools": tools, **(arguments.get("extra_body") or {})})
        return await create(**arguments)

    resource.create = create_directly


def _reusing_heads(sdk: Any, cookies: httpx2.Cookies, build: Build) -> Build:
    """A request that differs from an earlier one only in its JSON gets that one's URL and headers."""
    heads: LRUCache[str, httpx2.Request] = LRUCache(KEPT_HEADS)

    @sensitive_variables()
    def build_quickly(options: Any, **more: Any) -> httpx2.Request:
        if (body := _body_of(options)) is None:
            return build(options, **more)
        given = (options.method, options.url, options.params, options.headers, options.timeout, more)
        cookies.jar.clear_expired_cookies()
        if head := heads.get(key := repr((given, sdk.api_key, [*cookies.jar]))):
            return _with_body(head, body)
        heads[key] = _with_body(request := build(options, **more), b"")
        return request

    return build_quickly


def _body_of(options: Any) -> bytes | None:
    """None unless it is plain JSON. The SDK knows what to do with anything else."""
    if options.files or not isinstance(options.json_data, dict):
        return None
    try:
        return dumps({**options.json_data, **(options.extra_json or {})}).encode()
    except (TypeError, ValueError):
        return None


def _with_body(head: httpx2.Request, body: bytes) -> httpx2.Request:
    request = httpx2.Request(head.method, head.url, content=body, extensions=head.extensions)
    request.headers = head.headers.copy()
    request.headers["Content-Length"] = str(len(body))
    return request
