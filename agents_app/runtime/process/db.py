"""Transactions, and the way that code on an event loop reads and writes."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.db import Error, OperationalError, connections, transaction

from agents_app.conf import conf
from agents_app.models import sql
from agents_app.models.base import alias
from agents_app.runtime.process import compat, db_connections, db_threads, outages, priority
from agents_app.runtime.process.db_connections import LOCK_TIMEOUT_MS, reconnecting

P = ParamSpec("P")
T = TypeVar("T")
View = TypeVar("View", bound=Callable[..., Any])

WRITERS = 4
READERS = 2
# On a retry the lock is known to be busy, so wait on the loop and keep the writer thread free.
RETRY_LOCK_TIMEOUT_MS = 50

inline: ContextVar[bool] = ContextVar("inline", default=False)
"""True while work must use the caller's own connection: see `is_connection_isolated`."""


def atomic() -> transaction.Atomic:
    return transaction.atomic(using=alias())


def after_commit(action: Callable[[], object]) -> None:
    transaction.on_commit(action, using=alias(), robust=True)


def in_transaction() -> bool:
    """Whether the caller has a transaction open, other than the one that a test case is wrapped in."""
    return any(not compat.is_from_test_case(block) for block in connections[alias()].atomic_blocks)


def is_connection_isolated() -> bool:
    """Whether other connections may not see this thread's data: in a transaction, or an in-memory test."""
    connection = connections[alias()]
    return is_in_memory(connection) or connection.in_atomic_block


def is_in_memory(connection: Any) -> bool:
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


def non_atomic_requests(view: View) -> View:
    """Exempt a view from `ATOMIC_REQUESTS` on every database."""
    for database in connections:
        view = transaction.non_atomic_requests(database)(view)
    return view


async def write(step: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a step in a transaction. It is retried during an outage, so it must be safe to repeat."""
    bound = partial(step, *args, **kwargs)
    first, again = (partial(_transact, bound, ms) for ms in (LOCK_TIMEOUT_MS, RETRY_LOCK_TIMEOUT_MS))
    return await _run("write", first, again)


async def write_statement(step: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """As `write`, without a transaction. For a single statement that waits for no lock."""
    return await _run("write", partial(step, *args, **kwargs))


def try_statement(step: Callable[[], T], then: Callable[[T | None], object]) -> None:
    """A first try of `write_statement` that needs no task. `then` gets the result, on this loop.

    It gets None, perhaps at once, if the step failed or was not run. `write_statement` then reports why.
    """
    if not inline.get():
        with suppress(Exception):
            db_threads.start(_pool("write"), partial(reconnecting, step), then, lambda error: then(None))
            return
    then(None)


def write_statement_blocking(step: Callable[[], T]) -> T:
    """As `write_statement`, from a thread, and tried once."""
    if inline.get() or connections[alias()].in_atomic_block:
        return step()
    return _pool("write").submit(reconnecting, step).result()


async def write_once(step: Callable[[], T]) -> T:
    """Run a step that makes its own transaction on a writer's thread, and do not repeat it."""
    return await _on_thread("write", step)


async def write_group(steps: Callable[[], T], *, lock_timeout_ms: int) -> T:
    """Run a group commit's transaction, and do not repeat it.

    On PostgreSQL these have a thread of their own, so that its session can keep their limits.
    """
    purpose = "write" if _writers() == 1 else "write-group"
    return await _on_thread(purpose, partial(_group, steps, lock_timeout_ms))


def _group(steps: Callable[[], T], lock_timeout_ms: int) -> T:
    connection, limits = connections[alias()], _limits(lock_timeout=str(lock_timeout_ms))
    if connection.vendor == "postgresql" and db_connections.set_for_session(connection, limits):
        with atomic():
            return steps()
    return _transact(steps, lock_timeout_ms)


async def read(step: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return await _run("read", partial(step, *args, **kwargs))


async def run_auth(step: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run session lookups and the site's `authorize` on separate threads, so they cannot delay streams."""
    return await _run("auth", partial(step, *args, **kwargs))


def transact(step: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return _transact(partial(step, *args, **kwargs), LOCK_TIMEOUT_MS)


def _transact(step: Callable[[], T], lock_timeout_ms: int) -> T:
    with atomic():
        # Also limit the wait for a lock that a frozen process holds.
        release_locks_if_frozen(lock_timeout=str(lock_timeout_ms))
        return step()


def retrying(step: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a step on the caller's thread, and repeat it during an outage unless a transaction is open."""
    if inline.get() or connections[alias()].in_atomic_block:
        return step(*args, **kwargs)
    retries = outages.Retries()
    while True:
        try:
            return reconnecting(partial(step, *args, **kwargs))
        except Error as error:
            pause = retries.pause_after(error)
        time.sleep(pause)


def retry_on_lock_timeout(step: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a step in a transaction, which is rolled back and retried if it cannot get a lock in time.

    This avoids a deadlock: work that the step stops may hold its own row and be about to lock the
    conversation.
    """
    if connections[alias()].in_atomic_block:
        with atomic():
            return step(*args, **kwargs)
    retries = outages.Retries()
    while True:
        try:
            return transact(step, *args, **kwargs)
        except OperationalError as error:
            if outages.sqlstate(error) not in outages.LOCK_ERRORS:
                raise
            retries.pause_after(error)  # Raises once time is up. The lock's timeout has served as the pause.


def release_locks_if_frozen(**more: str) -> None:
    """Have PostgreSQL end this transaction if it idles for a lease, unless the site opened it."""
    connection = connections[alias()]
    if connection.vendor == "postgresql" and len(connection.atomic_blocks) == 1:
        db_connections.set_for_transaction(connection, _limits(**more))


def _limits(**more: str) -> dict[str, str]:
    return {"idle_in_transaction_session_timeout": str(int(conf().LEASE_SECONDS * 1000)), **more}


@contextmanager
def snapshot() -> Iterator[None]:
    """Give the block's reads one consistent snapshot. `atomic` would take the write lock on SQLite."""
    connection = connections[alias()]
    if connection.in_atomic_block:
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute(sql.BEGIN_SNAPSHOT[connection.vendor])
        try:
            yield
        finally:
            cursor.execute(sql.END_SNAPSHOT)


async def _run(purpose: str, step: Callable[[], T], again: Callable[[], T] | None = None) -> T:
    """`again` takes the place of `step` after its first failure."""
    if inline.get():
        return await sync_to_async(step)()
    retries = outages.Retries()
    with retries.policy.while_waiting():
        while True:
            try:
                async with priority.throttle(max(_writers() - 1, 1)):
                    return await _on_thread(purpose, step)
            except Error as error:
                pause, step = retries.pause_after(error), again or step
            await asyncio.sleep(pause)


def _on_thread(purpose: str, step: Callable[[], T]) -> asyncio.Future[T]:
    return db_threads.run(_pool(purpose), partial(reconnecting, step))


def _pool(purpose: str) -> db_threads.Pool:
    size = {"write": _writers(), "write-group": 1}.get(purpose, READERS)
    return db_threads.pool(f"agents-{purpose}", size, db_connections.set_up_thread)


@cache
def _writers() -> int:
    return db_threads.writers(alias(), WRITERS)
