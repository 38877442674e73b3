"""Calls the site's own code, which may be `def` or `async def`, and never blocks the loop with it."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from contextvars import copy_context
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.db import Error, close_old_connections

from agents_app.runtime.execution import context, site_context, threads
from agents_app.runtime.execution.rate_waits import RateWait
from agents_app.runtime.process import db, db_connections, outages

SHORTEST_WAIT = 0.05  # Or a call whose time stands still just short of its timeout would be polled non-stop.

_END = object()

_timed: set[asyncio.Task[Any]] = set()  # The loop itself keeps only weak references.


class TimedOut(TimeoutError):
    pass


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    bound = partial(function, *args, **kwargs)
    try:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            result = bound()
        elif db.inline.get():
            result = await sync_to_async(site_context.around)(bound)
        else:
            result = await threads.run(partial(site_context.around, bound))
        if not inspect.iscoroutine(result):
            return await result if inspect.isawaitable(result) else result
        with closing(result):  # In case the context cannot be entered.
            async with site_context.around_async():
                return await result
    except Error as error:
        await _drop_broken_connections(error)
        raise


async def _drop_broken_connections(error: Error) -> None:
    db_connections.retire_after(error)
    # The async ORM's one thread would otherwise keep its broken connection.
    if outages.is_outage(error) and not db.inline.get():
        await sync_to_async(close_old_connections)()


async def call_within(seconds: float | None, function: Callable[[], Any]) -> Any:
    """When the time is up, the call is cancelled but not waited for: a thread cannot be stopped."""
    if seconds is None:
        return await call(function)

    async def run() -> Any:
        with contained():
            return await call(function)

    rate_wait = caller.rate_wait if (caller := context.current_run()) else RateWait()
    _timed.add(task := asyncio.create_task(run()))
    task.add_done_callback(_forget)
    try:
        deadline = rate_wait.running_time() + seconds
        while (left := deadline - rate_wait.running_time()) > 0:
            if (await asyncio.wait([task], timeout=max(left, SHORTEST_WAIT)))[0]:
                return task.result()
        raise TimedOut(f"It ran for longer than {seconds:g} s.")
    finally:
        task.cancel()


def _forget(task: asyncio.Task[Any]) -> None:
    _timed.discard(task)
    if not task.cancelled():
        task.exception()  # Otherwise asyncio would log the exception of a call that timed out.


@contextmanager
def contained() -> Iterator[None]:
    """Turn a `SystemExit` or a stray `CancelledError` from the site's code into an ordinary error."""
    try:
        yield
    except (SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError(f"The code raised {type(error).__name__}.") from error


def call_blocking(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a sync or async function from sync code, which may be in a transaction."""
    result = function(*args)
    return async_to_sync(_awaited)(result) if inspect.isawaitable(result) else result


async def iterate(items: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    if isinstance(items, list | tuple):
        for item in items:
            yield item
        return
    stream = (
        aiter(items)
        if isinstance(items, AsyncIterable)
        else (_inline if db.inline.get() else threads.iterate)(site_context.around_iterator(iter(items)))
    )
    async with site_context.around_async() if inspect.isasyncgen(items) else nullcontext():
        try:
            async for item in stream:
                yield item
        except Error as error:
            await _drop_broken_connections(error)
            raise
        finally:
            if hasattr(stream, "aclose"):
                await stream.aclose()


async def _inline(items: Generator[Any, None, None]) -> AsyncGenerator[Any, None]:
    def advance() -> Any:
        return next(items, _END)

    context = await sync_to_async(copy_context)()
    try:
        while (item := await sync_to_async(context.run)(advance)) is not _END:
            yield item
    finally:
        await sync_to_async(context.run)(items.close)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
