"""Runs the adapter's steps off the event loop, on a few threads per database with persistent connections."""

import asyncio
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from agents_app.runtime.process import compat, db, db_threads, outages
from chat_state.sessions import PostgresSession, Session, TryAgain

T = TypeVar("T")

THREADS = 6
THREADS_PER_SHARD = 3  # So that a shard which is stuck behind a lock leaves threads for the others.


async def run(database: str, shard: str, step: Callable[[Session], T], *, writes: bool) -> T:
    """A step is repeated during an outage, unless that could do something twice."""
    if _is_in_test(database):
        return await sync_to_async(lambda: step(Session(database)))()
    loop, pool = asyncio.get_running_loop(), _pool(database, writes)
    if (share := _shares.get((loop, shard))) is None:
        share = _shares[loop, shard] = asyncio.Semaphore(THREADS_PER_SHARD)
    retries = outages.Retries()
    while True:
        try:
            async with share:
                return await loop.run_in_executor(pool, _attempt, database, step)
        except TryAgain as signal:
            error = signal.__cause__
            assert isinstance(error, Error)
        await asyncio.sleep(retries.pause_after(error))


_shares: WeakValueDictionary[tuple[object, str], asyncio.Semaphore] = WeakValueDictionary()
_local = threading.local()
_of_main_thread: dict[str, BaseDatabaseWrapper] = {}


def _attempt(database: str, step: Callable[[Session], T]) -> T:
    if not hasattr(_local, "session"):
        _local.session = (PostgresSession if connections[database].vendor == "postgresql" else Session)(
            database
        )
    result: T = _local.session.attempt(step)
    return result


def check(database: str) -> None:
    if database not in connections:
        raise ImproperlyConfigured(f"A shard is to be kept in {database!r}, which is not in DATABASES.")
    if (vendor := connections[database].vendor) not in ("sqlite", "postgresql"):
        raise ImproperlyConfigured(f"Shards need SQLite or PostgreSQL, and {database!r} is {vendor}.")


@cache
def _pool_size(database: str) -> int:
    check(database)
    return db_threads.writers(database, THREADS)


def _pool(database: str, writes: bool) -> db_threads.Pool:
    """Apart from the runtime's, since a shard may be in any database, and its session has other settings."""
    if (size := _pool_size(database)) == 1 and not writes:
        return db_threads.pool(f"chat-state-read-{database}", db.READERS)
    return db_threads.pool(f"chat-state-{database}", size)


@receiver(connection_created)
def _track_main_thread_connection(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    if threading.current_thread() is threading.main_thread():
        _of_main_thread[connection.alias] = connection


def _is_in_test(database: str) -> bool:
    """Whether a test is running whose data only its own connection can be relied on to see."""
    connection: Any = _of_main_thread.get(database)
    if connection is None:
        return False
    return db.is_in_memory(connection) or any(map(compat.is_from_test_case, connection.atomic_blocks))
