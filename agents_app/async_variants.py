"""Derives a blocking method and its async variant from one implementation."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

from asgiref.sync import sync_to_async

from agents_app.runtime.execution import context, site_context, threads
from agents_app.runtime.process import db, db_connections, event_loop
from agents_app.runtime.waiting.deadlocks import refuse_on_event_loop
from agents_app.runtime.waiting.waits import Wait

P = ParamSpec("P")
T = TypeVar("T")


def blocking(method: Callable[P, T]) -> Callable[P, T]:
    @wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        refuse_on_event_loop(method.__name__)
        return method(*args, **kwargs)

    return guarded


def async_variant(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async variant of a method. It runs on Django's sync thread, to join a sync caller's transaction."""

    @wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        run, call = context.current_run(), partial(method, *args, **kwargs)
        if run and run.lease and event_loop.is_current() and not db.inline.get():
            # A runner's turns would all share that thread, so one that waited for a lock would block the
            # rest.
            with run.stall_timer_paused():
                return cast(T, await threads.run(partial(site_context.around, call)))
        return await sync_to_async(db_connections.reconnecting)(call)

    return _prefixed(awaitable)


def waiting_method(prepare: Callable[P, Wait[T]]) -> Callable[P, T]:
    """For a method that records something and returns the wait for it."""

    @wraps(prepare)
    def block(*args: P.args, **kwargs: P.kwargs) -> T:
        return prepare(*args, **kwargs).block()

    block.prepare = prepare  # type: ignore[attr-defined]
    return blocking(block)


def async_waiting_variant(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async variant of a `waiting_method`. It holds no thread while it waits."""
    prepare = async_variant(method.prepare)  # type: ignore[attr-defined]

    @wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await (await prepare(*args, **kwargs))
        return result

    return _prefixed(awaitable)


def _prefixed(function: Callable[P, T]) -> Callable[P, T]:
    function.__name__ = f"a{function.__name__}"
    return function
