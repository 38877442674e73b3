"""The threads on which the site's sync code runs.

`ThreadPoolExecutor` is not used: it keeps the process from exiting until every call has returned, never stops
an idle thread, and in some releases of Python 3.12 starts new threads while others are idle.
"""

import asyncio
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from django.db import close_old_connections, connections

from agents_app.conf import conf
from agents_app.runtime.execution import context

logger = logging.getLogger(__name__)

IDLE_SECONDS = 60

_END = object()

_current: ContextVar["_Call | None"] = ContextVar("call", default=None)
_requests_in_flight: set[asyncio.Future[Any]] = set()


async def run(function: Callable[[], Any]) -> Any:
    pool = _pool()
    with waiting():
        future = asyncio.wrap_future(pool.submit(function))
        if pool is _for_requests:
            _requests_in_flight.add(future)
            future.add_done_callback(_requests_in_flight.discard)
        return await future


async def iterate(items: Generator[Any, None, None]) -> AsyncGenerator[Any, None]:
    """Iterate on a single thread, because the generator may hold a cursor or a transaction."""
    wanted: SimpleQueue[Future[Any] | None] = SimpleQueue()

    def serve() -> None:
        try:
            while future := wanted.get():
                _attempt(future, partial(next, items, _END))()
        finally:
            items.close()

    if (serving := _pool().submit(serve)).done():
        serving.result()  # Raises why no thread could be started.
    try:
        while True:
            future: Future[Any] = Future()
            wanted.put(future)
            if (item := await asyncio.wrap_future(future)) is _END:
                return
            yield item
    finally:
        wanted.put(None)


def requests_in_flight() -> set[asyncio.Future[Any]]:
    """The running loop's calls that belong to no turn or fiber. A stopping process waits for them."""
    return {
        future for future in _requests_in_flight.copy() if future.get_loop() is asyncio.get_running_loop()
    }


@contextmanager
def waiting() -> Iterator[None]:
    """Within the block, the caller's thread does not count as busy: what it waits for may need one too."""
    call = _current.get()
    # Turns and fibers never use the request pool, so its threads can wait for them and still count as busy.
    if call is None or call.pool is _for_requests:
        yield
        return
    call.pool.count_wait(call, 1)
    try:
        yield
    finally:
        call.pool.count_wait(call, -1)


class _Call:
    def __init__(self, pool: "_Pool", function: Callable[[], Any]) -> None:
        self.pool = pool
        self.future: Future[Any] = Future()
        self.waits = 0
        self.ended = False
        self.run = partial(copy_context().run, self._run_and_close_connections, function)

    def _run_and_close_connections(self, function: Callable[[], Any]) -> Any:
        _current.set(self)
        close_old_connections()
        try:
            return function()
        except StopIteration as error:  # An asyncio future cannot carry this one, and would never finish.
            raise RuntimeError("The function raised StopIteration.") from error
        finally:
            close_old_connections()


class _Pool:
    """Runs up to `MAX_THREADS` calls at once, and the others in order as those end."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._queue: deque[_Call] = deque()
        self._busy: set[_Call] = set()
        self._idle: list[SimpleQueue[_Call]] = []  # The latest is used first, so that spare ones time out.

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        call = _Call(self, function)
        with self._lock:
            self._queue.append(call)
            self._dispatch()
            is_first_to_wait = len(self._queue) == 1
        if is_first_to_wait:
            logger.warning(
                "All of the %s threads are busy, so calls are waiting: see MAX_THREADS.", self._name
            )
        return call.future

    def count_wait(self, call: _Call, change: int) -> None:
        with self._lock:
            call.waits += change
            if call.waits or call.ended:
                self._busy.discard(call)
                self._dispatch()
            else:
                self._busy.add(call)

    def _dispatch(self) -> None:
        while self._queue and len(self._busy) < conf().MAX_THREADS:
            inbox = self._idle.pop() if self._idle else self._start_thread()
            if inbox is None:
                return
            self._busy.add(call := self._queue.popleft())
            inbox.put(call)

    def _start_thread(self) -> SimpleQueue[_Call] | None:
        inbox: SimpleQueue[_Call] = SimpleQueue()
        try:
            threading.Thread(target=self._work, args=[inbox], name=self._name, daemon=True).start()
        except RuntimeError as error:  # The system has none left, or Python 3.12.1 is exiting.
            if not self._busy:
                future = self._queue.popleft().future
                if future.set_running_or_notify_cancel():
                    future.set_exception(error)
            return None
        return inbox

    def _work(self, inbox: SimpleQueue[_Call]) -> None:
        while True:
            with suppress(Empty):
                self._run(inbox.get(timeout=IDLE_SECONDS), inbox)
                continue
            with self._lock:
                if inbox in self._idle:  # Else it has just been given a call.
                    self._idle.remove(inbox)
                    break
        connections.close_all()

    def _run(self, call: _Call, inbox: SimpleQueue[_Call]) -> None:
        deliver = _attempt(call.future, call.run)
        # Before delivering the result, or the caller's next call would find this thread busy.
        with self._lock:
            call.ended = True
            self._busy.discard(call)
            self._idle.append(inbox)
            self._dispatch()
        deliver()
        del call.run  # Its context refers to the call, and would wait for the garbage collector.


def _attempt(future: Future[Any], function: Callable[[], Any]) -> Callable[[], None]:
    """Call the function, unless the future was cancelled. Returns a callback that resolves the future."""
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return partial(future.set_result, function())
    except BaseException as error:
        return partial(future.set_exception, error)


def _pool() -> _Pool:
    run = context.current_run()
    return _for_work if run and run.lease else _for_requests


def _new_pools() -> None:
    global _for_work, _for_requests
    _for_work, _for_requests = _Pool("agents-work"), _Pool("agents-request")


_for_work: _Pool
_for_requests: _Pool
_new_pools()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pools)
