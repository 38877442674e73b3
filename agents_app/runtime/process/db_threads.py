"""Small pools of threads for database work. Each thread keeps one connection open."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from django.db import connections

from agents_app.runtime.process import compat

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")


class Pool(Executor):
    """A fixed number of threads that run calls in order.

    `ThreadPoolExecutor` makes a future for every call, and each token would wait for its locks.
    """

    def __init__(self, name: str, size: int, set_up: Callable[[], object]) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._is_open = True
        # All at once, since Python 3.12.1 starts no thread while a script exits, when a turn may need one.
        self._threads = [
            threading.Thread(target=self._serve, args=[set_up], name=f"{name}_{number}", daemon=True)
            for number in range(size)
        ]
        for thread in self._threads:
            thread.start()

    def put(self, call: Callable[[], None]) -> None:
        """The call must not raise."""
        with self._lock:
            if not self._is_open:
                raise RuntimeError("The database's threads have stopped, since the process is exiting.")
            self._calls.put(call)

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                _attempt(partial(function, *args, **kwargs), future.set_result, future.set_exception)

        self.put(call)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """The calls that it has taken are always run."""
        with self._lock:
            self._is_open = False
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _serve(self, set_up: Callable[[], object]) -> None:
        try:
            set_up()
        except Exception:  # Serve all the same, or callers would wait for ever.
            logger.exception("A database thread could not be set up.")
        while call := self._calls.get():
            call()
            del call  # It may hold a whole history.


_started: list[Pool] = []


def writers(database: str, wanted: int) -> int:
    # SQLite has one writer at a time, and makes the others sleep: a queue is quicker.
    return 1 if connections[database].vendor == "sqlite" else wanted


@cache
def pool(name: str, size: int, set_up: Callable[[], object] = lambda: None) -> Pool:
    _started.append(new := Pool(name, size, set_up))
    return new


def start(
    threads: Pool,
    step: Callable[[], T],
    on_result: Callable[[T], object],
    on_error: Callable[[BaseException], object],
) -> None:
    """Run the step on a thread, and then one of the callbacks on this loop."""
    loop = asyncio.get_running_loop()

    def on_loop(callback: Callable[[Any], object], value: Any) -> None:
        with suppress(RuntimeError):  # It has closed.
            loop.call_soon_threadsafe(callback, value)

    threads.put(partial(_attempt, step, partial(on_loop, on_result), partial(on_loop, on_error)))


def run(threads: Pool, step: Callable[[], T]) -> asyncio.Future[T]:
    """As `run_in_executor`, which is slower because it chains two futures."""
    outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def settle(setter: Callable[[Any], None], value: Any) -> None:
        if not outcome.cancelled():
            setter(value)

    on_result, on_error = partial(settle, outcome.set_result), partial(settle, outcome.set_exception)
    start(threads, lambda: None if outcome.cancelled() else step(), on_result, on_error)
    return outcome


def _attempt(
    step: Callable[[], T], on_result: Callable[[T], object], on_error: Callable[[BaseException], object]
) -> None:
    try:
        result = step()
    except BaseException as error:
        on_error(error)
    else:
        on_result(result)


def _stop_all() -> None:
    for threads in _started:
        threads.shutdown()


def _reset_after_fork() -> None:
    pool.cache_clear()
    _started.clear()


compat.before_executors_stop(_stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
