"""Finds the sockets that are ours in the site's URLconf, so that they follow its prefix."""

from typing import Any

from django.core.handlers.asgi import ASGIHandler
from django.urls import Resolver404, resolve

from agents_app.live.consumer import AgentConsumer

_consumer = AgentConsumer.as_asgi()


async def route_socket(fallback: Any, scope: Any, receive: Any, send: Any) -> None:
    try:
        match = resolve(scope["path"].removeprefix(scope.get("root_path", "").rstrip("/")))
    except Resolver404:
        match = None
    if match and "agents_app" in match.app_names:
        routed: Any = {**scope, "url_route": {"args": (), "kwargs": match.kwargs}}
        await _consumer(routed, receive, send)
    elif isinstance(fallback, ASGIHandler):  # It would raise, and log a traceback for every stray socket.
        await receive()
        await send({"type": "websocket.close"})
    else:
        await fallback(scope, receive, send)
