"""Runs statements on a thread's connection, and tells which failures are safe to try again."""

from collections.abc import Callable
from selectors import EVENT_READ, DefaultSelector
from typing import Any, TypeVar

from django.db import Error, connections, transaction

from agents_app.conf import conf
from agents_app.runtime.process import db_connections, outages
from chat_state import sql

T = TypeVar("T")


class TryAgain(Exception):
    """The step failed without any effect, so it is safe to retry. The database error is its cause."""


class Session:
    def __init__(self, database: str) -> None:
        self.connection: Any = connections[database]
        self.vendor = self.connection.vendor
        self.may_have_committed = False
        """Set while something that must not happen twice is being committed. A failure is then final."""
        self._cursor: Any = None

    def run(self, statement: str, **parameters: object) -> list[Any]:
        if self._cursor is None:
            self.connection.ensure_connection()
            # The driver's own, since under DEBUG Django's would log values, and some are bot tokens.
            self._cursor = self.connection.create_cursor()
        with self.connection.wrap_database_errors:
            self._cursor.execute(sql.for_vendor(statement, self.vendor), parameters)
            return self._cursor.fetchall() if sql.gives_rows(statement) else []

    def run_once(self, statement: str, **parameters: object) -> list[Any]:
        """For a statement that must not be repeated, unless it gave no row."""
        self.may_have_committed = True
        rows = self.run(statement, **parameters)
        self.may_have_committed = bool(rows)
        return rows

    def attempt(self, step: "Callable[[Session], T]") -> T:
        self.may_have_committed = False
        try:
            return step(self)
        except Error as error:
            if outages.is_outage(error) and not self.may_have_committed:
                raise TryAgain from error
            raise

    def atomic(self) -> transaction.Atomic:
        return transaction.atomic(using=self.connection.alias, savepoint=False)


class PostgresSession(Session):
    """The session of one of our own threads. It configures its connection, and replaces a broken one."""

    def __init__(self, database: str) -> None:
        super().__init__(database)
        settings = self.connection.settings_dict
        options = {k: v for k, v in settings["OPTIONS"].items() if k not in ("pool", "isolation_level")}
        options.setdefault("application_name", "chat_state")
        if self.connection.Database.__name__ == "psycopg":
            options.setdefault("server_side_binding", True)
        self.connection.settings_dict = {**settings, "OPTIONS": options}
        db_connections.prepare_statements(self.connection)
        self._socket: DefaultSelector | None = None

    def attempt(self, step: Callable[[Session], T]) -> T:
        self.may_have_committed = False
        # An idle socket is only readable if the server has closed it. Find that out before the step begins.
        if self._socket and (self._socket.select(0) or db_connections.is_retired(self.connection)):
            self._disconnect()
        try:
            if self._socket is None:
                self._connect()
            return step(self)
        except Error as error:
            db_connections.retire_after(error)
            # `atomic` may have replaced a broken connection already, so ask the cursor's.
            if lost := self._cursor is None or self._cursor.connection.closed:
                self._disconnect()
            if outages.is_outage(error) and not (lost and self.may_have_committed):
                raise TryAgain from error
            raise

    def _connect(self) -> None:
        if db_connections.owns_session(self.connection):
            self.run(
                sql.LIMIT_WAITS, lock=str(db_connections.LOCK_TIMEOUT_MS), idle=f"{conf().LEASE_SECONDS}s"
            )
        else:
            self.run(sql.NOW)
        self._socket = DefaultSelector()
        self._socket.register(self._cursor.connection.fileno(), EVENT_READ)

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = self._cursor = None
        self.connection.close()
