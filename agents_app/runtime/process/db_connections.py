"""Sets up and replaces the connections that the runtime's threads keep open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from django.conf import settings
from django.db import Error, connections, reset_queries
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from agents_app.models import cursors, sql
from agents_app.models.base import alias
from agents_app.runtime.process import outages

T = TypeVar("T")

LOCK_TIMEOUT_MS = 500  # Less than the second after which PostgreSQL picks a victim for a deadlock.
USES_BEFORE_PREPARING = 20

_may_prepare: WeakSet[Any] = WeakSet()
_uses: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_prepared_on: WeakSet[Any] = WeakSet()
_session_settings: WeakKeyDictionary[Any, dict[str, str] | None] = WeakKeyDictionary()
"""What has been set for each session, or None behind a pooler."""
_open: WeakValueDictionary[int, Any] = WeakValueDictionary()
_retired: WeakSet[Any] = WeakSet()


def connect_directly() -> None:
    """Bypass the site's connection pool, since this thread would never return its connection."""
    connection = connections[alias()]
    options = {key: value for key, value in connection.settings_dict["OPTIONS"].items() if key != "pool"}
    if options != connection.settings_dict["OPTIONS"]:
        connection.settings_dict = {**connection.settings_dict, "OPTIONS": options}
    prepare_statements(connection)


def shorten_busy_timeout() -> None:
    """SQLite's wait for its lock cannot be interrupted, and would keep the process from exiting."""
    connection = connections[alias()]
    if connection.vendor == "sqlite":
        options = {**connection.settings_dict["OPTIONS"], "timeout": LOCK_TIMEOUT_MS / 1000}
        connection.settings_dict = {**connection.settings_dict, "OPTIONS": options}
        if connection.connection is not None:
            connection.connection.execute(sql.SET_BUSY_TIMEOUT.format(LOCK_TIMEOUT_MS))


def set_up_thread() -> None:
    connect_directly()
    shorten_busy_timeout()


def prepare_statements(connection: Any) -> None:
    """Use prepared statements on future connections, unless a pooler or the settings rule them out.

    psycopg2 does not support them.
    """
    if _can_prepare(connection):
        _may_prepare.add(connection)


def _can_prepare(connection: Any) -> bool:
    options = connection.settings_dict["OPTIONS"]
    return connection.Database.__name__ == "psycopg" and "prepare_threshold" not in options


@contextmanager
def preparing_if_frequent(connection: Any) -> Iterator[None]:
    """On the site's own connection, prepare the block's statements once it has run often enough to gain."""
    driver = connection.connection
    if driver is None or not _can_prepare(connection) or driver.prepare_threshold is not None:
        yield
        return
    uses = _uses[driver] = _uses.get(driver, 0) + 1
    if uses == USES_BEFORE_PREPARING and owns_session(connection):
        _prepared_on.add(driver)
    driver.prepare_threshold = 0 if driver in _prepared_on else None
    try:
        yield
    finally:
        driver.prepare_threshold = None


@receiver(connection_created)
def _prepare_unless_pooled(connection: Any, **kwargs: Any) -> None:
    if connection in _may_prepare and owns_session(connection):
        connection.connection.prepare_threshold = 0


def owns_session(connection: Any) -> bool:
    """Whether the connection goes straight to PostgreSQL, with no pooler such as PgBouncer between.

    Behind a pooler Django requires `DISABLE_SERVER_SIDE_CURSORS`. A pooler also reports a made-up process id.
    """
    if connection.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS"):
        return False
    with connection.cursor() as cursor:
        cursor.execute(sql.BACKEND_PID)
        return bool(cursor.fetchone()[0] == connection.connection.info.backend_pid)


def set_for_transaction(connection: Any, values: dict[str, str]) -> None:
    _set(connection, sql.SET_FOR_TRANSACTION, values)


def set_for_session(connection: Any, values: dict[str, str]) -> bool:
    """Outside a transaction. Returns False, and sets nothing, if other clients may get the session."""
    connection.ensure_connection()
    if (driver := connection.connection) not in _session_settings:
        _session_settings[driver] = {} if owns_session(connection) else None
    if _session_settings[driver] not in (None, values):
        _set(connection, sql.SET_FOR_SESSION, values)
        _session_settings[driver] = values
    return _session_settings[driver] is not None


def _set(connection: Any, call: str, values: dict[str, str]) -> None:
    calls = ", ".join([call] * len(values))
    cursors.execute(connection, f"SELECT {calls}", [part for pair in values.items() for part in pair])


def reconnecting(step: Callable[[], T]) -> T:
    """Run a step on this thread's persistent connection, and close the connection if it broke."""
    _close_retired_connections()
    try:
        return step()
    except Error as error:
        retire_after(error)
        for connection in connections.all(initialized_only=True):
            is_idle = connection.connection is not None and not connection.in_atomic_block
            if is_idle and (outages.plan_is_stale(error) or not connection.is_usable()):
                connection.close()
        raise
    finally:
        if settings.DEBUG:
            reset_queries()


@receiver(connection_created)
def _note_connection(connection: Any, **kwargs: Any) -> None:
    _open[id(connection)] = connection
    _retired.discard(connection)


def retire_after(error: BaseException) -> None:
    """After a read-only error, mark all of this process's connections to be replaced.

    A primary that was demoted in a failover still answers reads, so threads that only read would never
    notice.
    """
    if outages.is_read_only(error):
        for reference in _open.valuerefs():
            if connection := reference():
                _retired.add(connection)
                connection.close_at = 0  # For Django's `close_old_connections`.


@contextmanager
def retiring() -> Iterator[None]:
    """For a Celery task. Celery keeps a persistent connection for as long as it answers reads."""
    try:
        yield
    except Error as error:
        retire_after(error)
        raise


def is_retired(connection: Any) -> bool:
    return connection in _retired


def _close_retired_connections() -> None:
    """Close this thread's retired connections. No other thread may close them."""
    if _retired:
        for connection in connections.all(initialized_only=True):
            if is_retired(connection) and not connection.in_atomic_block:
                _retired.discard(connection)
                connection.close()
