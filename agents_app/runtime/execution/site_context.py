"""Enters the sender's language and the agent's `context()` around the site's code, on that code's thread."""

import sys
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, nullcontext
from contextvars import Context, copy_context
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.utils import translation

from agents_app.runtime.execution import context

Make = Callable[[], AbstractContextManager[Any]]


def current() -> Make | None:
    run = context.current_run()
    return run.agent.context if run and run.agent._overrides("context") else None


def language() -> AbstractContextManager[Any]:
    """Activates the sender's language. Django keeps that for each thread, so each must enter this."""
    run = context.current_run()
    return translation.override(run.language) if run and run.language else nullcontext()


def around(function: Callable[[], Any]) -> Any:
    with language(), (current() or nullcontext)():
        return function()


def around_iterator(items: Iterator[Any]) -> Generator[Any, None, None]:
    with language(), (current() or nullcontext)():
        yield from items


@asynccontextmanager
async def around_async() -> AsyncIterator[None]:
    """The block gets a thread of its own for the async ORM, and sees the context variables that were set."""
    if (make := current()) is None:
        yield
        return
    entered = ExitStack()

    def enter() -> Context:
        # One Context for both ends, since a variable can only be reset in the one where it was set.
        inside = copy_context()
        with ExitStack() as stack:
            for connection in connections.all():
                if connection.connection is None:  # The thread may end with the block.
                    stack.callback(connection.close)
            inside.run(lambda: stack.enter_context(make()))
            entered.push(stack.pop_all())
        for variable, value in inside.items():
            variable.set(value)
        return inside

    async with ThreadSensitiveContext():
        inside = await sync_to_async(enter)()
        try:
            yield
        finally:
            await sync_to_async(inside.run)(entered.__exit__, *sys.exc_info())
