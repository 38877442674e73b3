"""Makes a running request wait for its rate limit, and decides what a refusal costs it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from django.db import connections

from agents_app.models import Submission
from agents_app.models.base import alias
from agents_app.runtime.execution import context
from agents_app.runtime.pacing import allowance, backlog, people
from agents_app.runtime.pacing.line import lines
from agents_app.runtime.process import db

if TYPE_CHECKING:
    from agents_app.llm.limiting import Limit

T = TypeVar("T")

PERSON_SECONDS = 600  # How long, in all, a request that a person is waiting for outwaits refusals.
HEAD_START_SECONDS = 1  # When a person's request is refused, the background is paused this much longer.
MAX_LONE_REFUSALS = 10  # A request that is refused so often while others are answered is itself at fault.


class Pacer:
    """For one step's requests. `sleep` makes a wait known to clients, and `stand_by` precedes a long one."""

    def __init__(
        self,
        run: context.Run,
        sleep: Callable[[float], Awaitable[None]],
        stand_by: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._run, self._sleep, self._stand_by = run, sleep, stand_by
        # Without work, the caller is a view, a script or a transaction, which cannot wait in line.
        self._work = None if db.inline.get() else run.work
        self._first = self._work is None or (isinstance(self._work, Submission) and self._work.typed)
        self._is_marked = False
        self._was_refused = False
        self._waited = 0.0
        self._refusals = self._lone_refusals = 0
        self._gave_up = False

    def delay_for(self, limit: "Limit") -> float:
        row = None if self._first or not allowance.known else allowance.known.get(limit.digest)
        return row.paused_for if row else 0

    async def admit(self, limit: "Limit", tokens: int) -> None:
        if not (limit.requests or limit.tokens) and (self._first or not (self._refusals or _is_known(limit))):
            return
        with self._run.stall_timer_paused():
            while True:
                granted, wait = await _write(self._reserve, limit, tokens)
                if not granted:
                    wait = await self._wait_in_line(limit, tokens, wait)
                if wait and not db.inline.get():  # A transaction would hold its locks meanwhile.
                    await (self._sleep if self._first else asyncio.sleep)(wait)
                if not self.delay_for(limit):  # Or another request was refused meanwhile.
                    return

    async def refused(self, limit: "Limit", pause: float) -> None:
        with self._run.stall_timer_paused():
            refusing_for = await _write(self._pause, limit, pause)
        self._was_refused = True
        self._refusals += 1
        self._lone_refusals += not refusing_for
        is_at_fault = self._lone_refusals >= MAX_LONE_REFUSALS and not self._first
        self._gave_up = refusing_for > allowance.GIVE_UP_SECONDS or is_at_fault

    async def answered(self, limit: "Limit", more_tokens: int) -> None:
        row = allowance.known.get(limit.digest) if allowance.known else None
        if (limit.tokens and more_tokens) or (row and row.refusing_since):
            with self._run.stall_timer_paused():
                await _write(allowance.settle, limit, more_tokens)

    async def outwait(self, pause: float) -> bool:
        was_refused, self._was_refused = self._was_refused, False
        if not was_refused or self._work is None or self._gave_up:
            return False
        if self._first:  # Any other waits in `admit`.
            self._waited += pause
            if self._waited > PERSON_SECONDS:
                return False
            await self._sleep(pause)
        return True

    async def _wait_in_line(self, limit: "Limit", tokens: int, wait: float) -> float:
        """Returns, as `_reserve` does, what is left to wait once the request has its time."""
        assert self._work
        if self._stand_by:
            await self._stand_by()
        with waiting(self._run), lines().place_in(limit.digest, self._work.conversation_id) as place:
            while True:
                is_first = lines().is_first(limit.digest, place)
                await place.wait(wait if is_first else None)
                granted, wait = await _write(self._reserve, limit, tokens)
                if granted:
                    return wait

    def _reserve(self, limit: "Limit", tokens: int) -> tuple[bool, float]:
        """Whether the request has its time, and the seconds until that, or else until it should ask again."""
        row = allowance.locked(limit)
        if self._work and not self._first and allowance.is_full(row):
            self._first = people.is_awaited(self._work)
            if not self._first:
                backlog.note(row, self._work)
                self._mark(row.digest)
                return False, max(row.paused_for, row.used_for - allowance.RESERVE_SECONDS / 2)
        self._mark(None)
        return True, allowance.reserve(row, limit, tokens, first=self._first)

    def _mark(self, digest: str | None) -> None:
        """For the admin, and for whoever waits for the turn."""
        if isinstance(self._work, Submission) and self._run.lease and (digest or self._is_marked):
            self._run.lease.rows.filter(lease_token=self._run.lease.token).update(paused_by=digest)
            self._is_marked = True

    def _pause(self, limit: "Limit", seconds: float) -> float:
        if self._work and not self._first:
            self._first = people.is_awaited(self._work)
        return allowance.pause(limit, seconds + HEAD_START_SECONDS * bool(self._first and seconds))


def waiting(run: context.Run | None) -> AbstractContextManager[None]:
    return run.rate_wait.waiting(run.work) if run and run.work else nullcontext()


def _is_known(limit: "Limit") -> bool:
    return bool(allowance.known) and limit.digest in allowance.known


async def _write(step: Callable[..., T], *args: Any) -> T:
    """Outside any transaction of the caller's, which would keep the row locked while the model answers.

    On SQLite that transaction already keeps all other connections from writing.
    """
    if not (db.inline.get() and connections[alias()].vendor != "sqlite" and await db.read(db.in_transaction)):
        return await db.write(step, *args)
    token = db.inline.set(False)
    try:
        return await db.write(step, *args)
    finally:
        db.inline.reset(token)
