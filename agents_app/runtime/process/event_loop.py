"""The event loop on which this process runs turns and talks to the channel layer."""

import asyncio
import gc
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextvars import Context
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from agents_app.runtime.process import db

logger = logging.getLogger(__name__)

T = TypeVar("T")

GC_THRESHOLD = 10_000  # Most of a turn's objects are freed before this many have piled up.
# The middle generation is collected often, so that its pauses are short. Full collections stay rare.
GC_OLDER_THRESHOLDS = [0, 120]
_PYTHONS_OLDER_THRESHOLDS = [10, 10]

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_own_loop: asyncio.AbstractEventLoop | None = None
_tasks: set[asyncio.Task[Any]] = set()  # The loop itself keeps only weak references.


def use_running_loop() -> None:
    """Run turns on the current event loop, unless a loop has been chosen already.

    Sharing the web server's loop saves a thread switch for each chunk.
    """
    global _loop
    with _lock:
        if _loop is None or _loop.is_closed():
            _loop = asyncio.get_running_loop()


def tune_garbage_collector() -> None:
    """Call it after start-up. Otherwise each full collection walks every module, and pauses all streams."""
    gc.freeze()
    young, *older = gc.get_threshold()
    if young:  # Or the site has turned the collector off.
        older = GC_OLDER_THRESHOLDS if older == _PYTHONS_OLDER_THRESHOLDS else older
        gc.set_threshold(max(young, GC_THRESHOLD), *older)


def get() -> asyncio.AbstractEventLoop:
    global _loop, _own_loop
    with _lock:
        if _loop is None or _loop.is_closed():
            _loop = asyncio.new_event_loop()
            _own_loop = _loop
            threading.Thread(target=_loop.run_forever, name="agents-loop", daemon=True).start()
        return _loop


def is_own_thread(candidate: asyncio.AbstractEventLoop) -> bool:
    """Whether turns run on that loop, and it is our own background loop rather than a web server's."""
    return candidate is _loop and candidate is _own_loop


def is_current() -> bool:
    return asyncio.get_running_loop() is _loop


def one_per_loop(make: Callable[[], T]) -> Callable[[], T]:
    """Returns a getter for one instance per event loop. Only tests have more than one loop."""
    instances: WeakKeyDictionary[asyncio.AbstractEventLoop, T] = WeakKeyDictionary()

    def get_instance() -> T:
        if (running := asyncio.get_running_loop()) not in instances:
            instances[running] = make()
        return instances[running]

    return get_instance


def call_soon(function: Callable[..., object], *args: Any) -> None:
    call_on(get(), function, *args)


def is_running_on(candidate: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is candidate
    except RuntimeError:
        return False


def call_on(target: asyncio.AbstractEventLoop, function: Callable[..., object], *args: Any) -> None:
    """Schedule a call on that loop from any thread. On its own thread this skips the wake-up system call."""
    schedule = target.call_soon if is_running_on(target) else target.call_soon_threadsafe
    schedule(function, *args, context=Context())


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return Context().run(asyncio.run_coroutine_threadsafe, coroutine, get())


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the loop, and block until it is done.

    Raises if the loop stops, because a thread that kept waiting would keep the process from exiting.
    """
    future, its_loop = submit(coroutine), get()
    try:
        while not wait([future], timeout=1).done:
            if its_loop is not _own_loop and not its_loop.is_running():
                raise RuntimeError("The server stopped during the wait. What was recorded still runs.")
        return future.result()
    finally:
        future.cancel()


def background_context() -> Context | None:
    """One that inherits no variables from the request or turn that starts the work, unless that is inline."""
    return None if db.inline.get() else Context()


def spawn(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.get_running_loop().create_task(coroutine, context=background_context())
    _tasks.add(task)
    task.add_done_callback(_ended)
    return task


def _ended(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        logger.error("A background task failed.", exc_info=error)


def _reset_after_fork() -> None:
    global _lock, _loop
    _lock, _loop = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
