"""Starts and stops the runner with an ASGI server, and routes WebSockets to the consumer."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Any

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Application = Callable[[Any, Receive, Send], Awaitable[None]]


def with_agents(application: Any) -> Application:
    """Wrap the site's ASGI application, or its Channels router. Other sockets and all HTTP go on to it."""
    # Imported here, because asgi.py imports this module before it sets Django up.
    from agents_app import checks
    from agents_app.live import backpressure, routing
    from agents_app.runtime.process import event_loop

    checks.refuse_to_start_on_errors()
    event_loop.tune_garbage_collector()
    # Daphne has no lifespan events, but runs on Twisted's reactor.
    if reactor := sys.modules.get("twisted.internet.reactor"):
        reactor.callWhenRunning(_start_with_reactor, reactor)

    async def agents_application(scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await _lifespan(application, scope, receive, send)
            return
        _start()
        if scope["type"] == "websocket":
            await routing.route_socket(application, scope, receive, send)
        else:
            await application(scope, receive, backpressure.StreamSender(send).send)

    return agents_application


def _start() -> None:
    from agents_app.conf import conf
    from agents_app.runtime.process import dispatch, event_loop
    from agents_app.runtime.worker import runner

    def serve() -> None:
        if not runner.current().stopping:
            runner.current().serve()

    event_loop.use_running_loop()
    if conf().RUNNER == "embedded" and dispatch.local_runner is None:
        event_loop.call_soon(serve)


async def _stop() -> None:
    from agents_app.runtime.process import event_loop
    from agents_app.runtime.worker import runner

    async def stop() -> None:
        await runner.current().stop()

    await asyncio.wrap_future(event_loop.submit(stop()))


def _start_with_reactor(reactor: Any) -> None:
    from twisted.internet.defer import Deferred

    asyncio.get_event_loop().call_soon(_start)
    reactor.addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromFuture(asyncio.ensure_future(_stop()))
    )


async def _lifespan(application: Application, scope: Any, receive: Receive, send: Send) -> None:
    async def listening() -> Any:
        event = await receive()
        if event["type"] == "lifespan.startup":
            _start()
        else:
            await _stop()
        return event

    try:
        await application(scope, listening, send)
    except ValueError:  # How Django and Channels' router say that they have no lifespan of their own.
        for phase in ("startup", "shutdown"):
            await listening()
            await send({"type": f"lifespan.{phase}.complete"})
