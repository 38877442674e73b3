"""Runs the statements of `prepared` and `sql`, whose values are ready for the driver, on Django's cursors."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from sys import getsizeof
from typing import Any

MAX_KEPT = 100  # For each connection. psycopg keeps as many statements prepared.
MAX_KEPT_BYTES = 2**16  # A cursor holds on to its last values.


def fetch(connection: Any, sql: str, values: Sequence[Any]) -> list[Any]:
    rows: list[Any] = _run(connection, sql, values, has_rows=True)
    return rows


def execute(connection: Any, sql: str, *each: Sequence[Any]) -> int:
    """Run it with each set of values, in one round trip. Gives the number of rows that it changed."""
    if len(each) == 1:
        return int(_run(connection, sql, each[0], has_rows=False))
    with _new_cursor(connection) as cursor:
        cursor.executemany(sql, each)
        return int(cursor.rowcount)


def _run(connection: Any, sql: str, values: Sequence[Any], *, has_rows: bool) -> Any:
    connection.close_if_health_check_failed()  # As `connection.cursor()` would.
    if not _may_keep_cursor(connection, values):
        with _new_cursor(connection) as cursor:
            cursor.execute(sql, values)
            return cursor.fetchall() if has_rows else cursor.rowcount
    # psycopg works out its converters anew, unless a cursor is given the very string that it ran last.
    kept = _kept_cursors(connection)
    sql, cursor = kept.pop(sql) if sql in kept else (sql, _new_cursor(connection))
    try:
        cursor.execute(sql, values)
        result = cursor.fetchall() if has_rows else cursor.rowcount
    except BaseException:
        with suppress(connection.Database.Error):
            cursor.close()  # With rows left unread, SQLite would keep the connection on its snapshot.
        raise
    if connection.vendor == "postgresql":
        cursor.pgresult.clear()
    kept[sql] = sql, cursor
    if len(kept) > MAX_KEPT:
        del kept[next(iter(kept))]
    return result


def _may_keep_cursor(connection: Any, values: Sequence[Any]) -> bool:
    """Django takes longer to make a cursor than SQLite takes to run most statements."""
    is_open_sqlite = connection.vendor == "sqlite" and connection.connection is not None
    gains = (is_open_sqlite or _prepares(connection)) and not connection.queries_logged
    return gains and sum(map(getsizeof, values)) <= MAX_KEPT_BYTES


def _kept_cursors(connection: Any) -> dict[str, tuple[str, Any]]:
    """With the one used longest ago first. They refer to the connection, so a weak mapping would not do."""
    driver, kept = getattr(connection, "agents_cursors", (None, {}))
    if driver is not connection.connection:
        connection.agents_cursors = connection.connection, (kept := {})
    return kept


def _prepares(connection: Any) -> bool:
    return getattr(connection.connection, "prepare_threshold", None) is not None


def _new_cursor(connection: Any) -> Any:
    """On a connection with a `prepare_threshold`, PostgreSQL keeps its plans."""
    if not _prepares(connection):
        cursor = connection.cursor()
        if connection.vendor == "sqlite":
            cursor.cursor.convert_query = _with_question_marks
        return cursor
    driver = connection.connection
    usual, driver.cursor_factory = driver.cursor_factory, connection.Database.Cursor
    try:
        return connection.cursor()
    finally:
        driver.cursor_factory = usual


@lru_cache(1024)
def _with_question_marks(sql: str, *, param_names: None) -> str:
    """SQLite's placeholders. Django would search the statement for them anew each time."""
    return sql % (("?",) * sql.replace("%%", "").count("%s"))
