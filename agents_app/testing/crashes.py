"""Replays a scenario, with a simulated death of the runner just before each of its commits in turn."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.core import mail
from django.db import connections, transaction
from django.db.models.functions import Now

from agents_app.models import Fiber, Submission
from agents_app.models.base import alias
from agents_app.runtime.process import compat, db
from agents_app.testing.draining import supervisor


def replay_with_crashes(scenario: Callable[[], object]) -> int:
    """Call `scenario`, which sets up, calls `drain()` and asserts, once for each place that it can crash at.

    Each replay is rolled back. Returns how many had a crash.
    """
    for crashes in count():
        crash = _Crash(after_commits=crashes)
        token = supervisor.set(crash.supervise)
        try:
            with _rolled_back():
                scenario()
        except BaseException as error:  # pytest's own failures do not derive from `Exception`.
            if crash.statement:
                error.add_note(f"The runner died before commit {crashes + 1}, which held: {crash.statement}")
            raise
        finally:
            supervisor.reset(token)
        if not crash.statement:
            break
    if not crashes:
        raise AssertionError("Nothing could crash: the scenario must give drain() some work.")
    return crashes


@contextmanager
def _rolled_back() -> Iterator[None]:
    outbox: list[Any] = getattr(mail, "outbox", [])
    sent, atomic = len(outbox), db.atomic()
    compat.mark_as_test_case(atomic)
    with atomic:
        yield
        transaction.set_rollback(True, using=alias())
    del outbox[sent:]


class _Crash:
    """Within the replay's transaction, a commit is the release of an outermost savepoint, or a bare write."""

    def __init__(self, after_commits: int) -> None:
        self.statement = ""
        """The last write that was lost, once the crash has happened."""
        self._commits_left = after_commits
        self._uncommitted = ""
        self._connection = connections[alias()]

    def supervise(self, work: Callable[[], None]) -> None:
        if not self.statement:
            self._depth = len(self._connection.savepoint_ids)
            with self._connection.execute_wrapper(self._execute):
                async_to_sync(self._run_until_crash)(work)
            if not self.statement:
                return
            self._connection.needs_rollback = False
            for model in (Submission, Fiber):
                model.objects.exclude(lease_token=None).update(claimable_at=Now(), overdue=True)
        work()

    async def _run_until_crash(self, work: Callable[[], None]) -> None:
        """Gives the work a loop, so that all of its tasks can be ended together."""
        self._loop, self._supervising = asyncio.get_running_loop(), asyncio.current_task()
        try:
            await sync_to_async(work)()
        except BaseException:
            if not self.statement:
                raise
        while self.statement and (tasks := self._kill_tasks()):
            with suppress(BaseException):
                await asyncio.gather(*tasks, return_exceptions=True)

    def _kill_tasks(self) -> set[asyncio.Task[Any]]:
        tasks = asyncio.all_tasks() - {self._supervising}
        for task in tasks:
            task.cancel()
        return tasks

    def _execute(self, execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        keyword = sql.split(None, 1)[0].upper()
        outermost = not any(self._connection.savepoint_ids[self._depth :])
        if keyword in ("INSERT", "UPDATE", "DELETE"):
            self._uncommitted = sql
        if keyword == "ROLLBACK" and outermost:
            self._uncommitted = ""
        if not self.statement and outermost and self._uncommitted:
            written, self._uncommitted = self._uncommitted, ""
            self._commits_left -= 1
            if self._commits_left < 0:
                self.statement = written[:200]
                self._loop.call_soon_threadsafe(self._kill_tasks)
                if keyword == "RELEASE":
                    execute(sql.replace("RELEASE", "ROLLBACK TO", 1), *arguments)
                raise asyncio.CancelledError
        if self.statement and keyword not in ("ROLLBACK", "RELEASE"):
            raise asyncio.CancelledError
        return execute(sql, *arguments)
