"""One transaction for the short steps that this process's turns are waiting to write.

A step that comes alone is committed at once. Those that come during a commit share the next one. Among many
streams the next one waits a little, because steps take less CPU together than one by one.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from agents_app.llm import pacing
from agents_app.runtime.process import db, event_loop, outages, priority

T = TypeVar("T")

MAX_STEPS = 64
MAX_SECONDS = 0.1  # Then the rest wait for the next commit. On SQLite every stream waits for this one.
PAUSE_PER_STREAM = 0.0004  # Seconds from one commit's start to the next, up to `MAX_SECONDS` in all.
MAX_BACKGROUND_STEPS = 4
LOCK_TIMEOUT_MS = 20  # The whole group waits this long. A step that needs longer is retried on its own.

Work = Callable[[], Coroutine[Any, Any, None]]

_meanwhile: ContextVar[list[Work] | None] = ContextVar("meanwhile", default=None)
"""What `while_committing` was given. None outside a group."""


async def write(step: Callable[[], T], *, ahead: bool = False) -> T:
    """As `db.write`. A step that fails in a group is run again by itself, so its error is its own.

    The steps of running turns go `ahead`, or a rush of new turns would hold up their tools and last words.
    """
    if not db.inline.get() and (committed := await try_once(step, ahead=ahead)):
        return committed[0]
    return await db.write(step)


async def try_once(step: Callable[[], T], *, ahead: bool = False) -> tuple[T] | None:
    """The step's result if it was committed with a group."""
    async with priority.throttle(MAX_BACKGROUND_STEPS):
        return await _writer().add(step, ahead)


def leave_group() -> None:
    """Call it in a step that is about to do something slow, such as the site's code. It restarts alone."""
    if _meanwhile.get() is not None:
        raise _LeftGroup


def while_committing(work: Work) -> None:
    """Call it in a step, with work for the event loop to do while the commit waits for the disk.

    It must only save time, since the commit may fail. It is skipped unless the step is alone in a group.
    """
    if (meanwhile := _meanwhile.get()) is not None:
        meanwhile.append(work)


class _LeftGroup(Exception):
    pass


@dataclass
class _Entry:
    step: Callable[[], Any]
    queue: deque["_Entry"]
    outcome: asyncio.Future[tuple[Any] | None]
    """The step's result once it is committed, or None if it was not."""

    def settle(self, outcome: tuple[Any] | None) -> None:
        if not self.outcome.cancelled():
            self.outcome.set_result(outcome)


class _Writer:
    def __init__(self) -> None:
        self._ahead: deque[_Entry] = deque()
        self._others: deque[_Entry] = deque()
        self._running = False

    def add(self, step: Callable[[], Any], ahead: bool) -> asyncio.Future[tuple[Any] | None]:
        queue = self._ahead if ahead else self._others
        queue.append(entry := _Entry(step, queue, asyncio.get_running_loop().create_future()))
        if not self._running:
            self._running = True
            event_loop.spawn(self._run())
        return entry.outcome

    async def _run(self) -> None:
        try:
            while self._ahead or self._others:
                began, is_full = time.monotonic(), len(self._ahead) + len(self._others) > MAX_STEPS
                if group := [entry for entry in self._take_group() if not entry.outcome.cancelled()]:
                    await self._commit(group)
                is_behind = is_full or not all(entry.outcome.done() for entry in group)
                if (streams := pacing.pacer().paced_streams) and not is_behind:
                    await asyncio.sleep(
                        began + min(streams * PAUSE_PER_STREAM, MAX_SECONDS) - time.monotonic()
                    )
        finally:
            self._running = False

    def _take_group(self) -> list[_Entry]:
        """One of the others comes first, so that they are never shut out."""
        group = [self._others.popleft()] if self._others else []
        while len(group) < MAX_STEPS and (queue := self._ahead or self._others):
            group.append(queue.popleft())
        return group

    async def _commit(self, group: list[_Entry]) -> None:
        results: list[Any] = []
        all_ran, loop = False, asyncio.get_running_loop()

        def run_all() -> None:
            nonlocal all_ran
            meanwhile: list[Work] = []
            token, deadline = _meanwhile.set(meanwhile), time.monotonic() + MAX_SECONDS
            try:
                for entry in group:
                    results.append(entry.step())
                    if time.monotonic() > deadline:
                        break
            finally:
                _meanwhile.reset(token)
            all_ran = True
            if meanwhile and len(group) == 1:  # Otherwise the loop has enough to do.
                event_loop.call_on(loop, _start, meanwhile)

        try:
            await db.write_group(run_all, lock_timeout_ms=LOCK_TIMEOUT_MS)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # `LeaseLost` is not an `Exception`.
            if all_ran or outages.is_outage(error):
                for entry in group:
                    entry.settle(None)
                return
            # Rolling all back on a failure is cheaper than a savepoint around each step that succeeds.
            before, (failed, *after) = group[: len(results)], group[len(results) :]
            failed.settle(None)
            _put_back(after)
            if before:  # By themselves, or each later failure would undo them again.
                await self._commit(before)
        else:
            for entry, result in zip(group, results, strict=False):
                entry.settle((result,))
            _put_back(group[len(results) :])


def _start(meanwhile: list[Work]) -> None:
    for work in meanwhile:
        event_loop.spawn(work())


def _put_back(entries: list[_Entry]) -> None:
    for entry in reversed(entries):
        entry.queue.appendleft(entry)


_writer = event_loop.one_per_loop(_Writer)
