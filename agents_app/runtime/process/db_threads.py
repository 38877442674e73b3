"""Small pools of threads for database work. Each thread keeps one connection open."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

from django.db import connections

T = TypeVar("T")


def writers(database: str, wanted: int) -> int:
    # SQLite has one writer at a time, and makes the others sleep: a queue is quicker.
    return 1 if connections[database].vendor == "sqlite" else wanted


@cache
def pool(name: str, size: int, set_up: Callable[[], object] | None = None) -> ThreadPoolExecutor:
    executor, started = ThreadPoolExecutor(size, name, set_up), threading.Event()
    try:
        # All at once, since Python 3.12.1 starts no thread while a script exits, when a turn may need one.
        for _ in range(size):
            executor.submit(started.wait)
    finally:
        started.set()
    return executor


def start(
    executor: Executor,
    step: Callable[[], T],
    on_result: Callable[[T], object],
    on_error: Callable[[BaseException], object],
) -> None:
    """Run the step on a thread, and then one of the callbacks on this loop."""
    loop = asyncio.get_running_loop()

    def work() -> None:
        try:
            loop.call_soon_threadsafe(on_result, step())
        except BaseException as error:
            loop.call_soon_threadsafe(on_error, error)

    executor.submit(work)


def run(executor: Executor, step: Callable[[], T]) -> asyncio.Future[T]:
    """As `run_in_executor`, which is slower because it chains two futures."""
    outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def settle(setter: Callable[[Any], None], value: Any) -> None:
        if not outcome.cancelled():
            setter(value)

    on_result, on_error = partial(settle, outcome.set_result), partial(settle, outcome.set_exception)
    start(executor, lambda: None if outcome.cancelled() else step(), on_result, on_error)
    return outcome


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
