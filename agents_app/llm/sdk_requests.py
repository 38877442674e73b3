"""Spares a provider's SDK the work that comes out the same for each request."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import httpx2
from cachetools import LRUCache
from django.views.decorators.debug import sensitive_variables

from agents_app.llm import internals
from agents_app.wire.text import dumps

T = TypeVar("T")

KEPT_HEADS = 16

Build = Callable[..., httpx2.Request]


class Heads(LRUCache[str, T]):
    """What is kept of an SDK's requests, by all that their URL and headers depend on."""

    def __init__(self, sdk: Any, cookies: httpx2.Cookies) -> None:
        super().__init__(KEPT_HEADS)
        self._sdk = sdk
        self._jar = cookies.jar

    def key(self, *options: object) -> str:
        self._jar.clear_expired_cookies()
        return repr((options, self._sdk.api_key, [*self._jar]))


def reuse_heads(model: Any, client: httpx2.AsyncClient) -> None:
    internals.wrap_request_building(model, partial(_reusing_heads, Heads(model.client, client.cookies)))


def plain_json(body: object) -> bytes | None:
    """None for anything else, which the SDK knows what to do with."""
    try:
        return dumps(body).encode()
    except (TypeError, ValueError):
        return None


def _reusing_heads(heads: Heads[httpx2.Request], build: Build) -> Build:
    """A request that differs from an earlier one only in its JSON gets that one's URL and headers."""

    @sensitive_variables()
    def build_quickly(options: Any, **more: Any) -> httpx2.Request:
        is_json = isinstance(options.json_data, dict) and not options.files
        if not (is_json and (body := plain_json({**options.json_data, **(options.extra_json or {})}))):
            return build(options, **more)
        key = heads.key(options.method, options.url, options.params, options.headers, options.timeout, more)
        if head := heads.get(key):
            return _with_body(head, body)
        heads[key] = _with_body(request := build(options, **more), b"")
        return request

    return build_quickly


def _with_body(head: httpx2.Request, body: bytes) -> httpx2.Request:
    # Anthropic's SDK changes a request's timeouts in place.
    extensions = {**head.extensions, "timeout": dict(head.extensions["timeout"])}
    request = httpx2.Request(head.method, head.url, content=body, extensions=extensions)
    request.headers = head.headers.copy()
    request.headers["Content-Length"] = str(len(body))
    return request
