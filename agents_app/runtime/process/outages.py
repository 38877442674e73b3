"""Recognises the errors that mean a database outage, and decides how long callers wait for it to end.

The codes are from PostgreSQL's "Error Codes" appendix and SQLite's "Result and Error Codes".
"""

import logging
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db import Error, InterfaceError, OperationalError
from django.utils import timezone

from agents_app.models.leases import Leased
from agents_app.runtime.process.backoff import backoff

logger = logging.getLogger(__name__)

CALLER_SECONDS = 60
REQUEST_SECONDS = 10  # Less than proxies' timeouts, so that the client gets our 503.
RETRY_AFTER_SECONDS = 5
# The site's code may be failing on another database that never comes back, so its free retries end.
SITE_CODE_SECONDS = 3600

LOCK_ERRORS = ("55P03", "40P01")  # lock_not_available, deadlock_detected
READ_ONLY = "25006"
QUERY_CANCELED = "57014"
POSTGRESQL = (
    *LOCK_ERRORS,
    READ_ONLY,
    "08",  # The connection broke, or a pooler has none to give.
    "25P03",  # idle_in_transaction_session_timeout
    "40001",  # serialization_failure
    "40003",  # statement_completion_unknown
    "53000",  # insufficient_resources
    "53100",  # disk_full
    "53200",  # out_of_memory
    "53300",  # too_many_connections
    "57P",  # It is shutting down or starting up, or has ended the session.
    "58000",  # system_error
    "58030",  # io_error
)
SQLITE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
)


def is_outage(error: BaseException | None) -> bool:
    """Whether the error is the database's fault, and not that of the work that got it."""
    if not isinstance(error, Error) or error.__cause__ is None:
        return False
    if state := sqlstate(error):
        found = state.startswith(POSTGRESQL)
    elif code := _sqlite_code(error):
        found = code in SQLITE
    else:
        found = isinstance(error, OperationalError | InterfaceError)  # No server answered.
    # SQLite may end the transaction by itself. The error is then that of the rollback which follows.
    return found or is_outage(error.__cause__.__context__)


def sqlstate(error: BaseException) -> str | None:
    """PostgreSQL's code for the error, under psycopg 3's name for it or psycopg2's."""
    return getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)


def _sqlite_code(error: BaseException) -> int:
    return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF  # The primary code of an extended one.


def is_read_only(error: BaseException) -> bool:
    return sqlstate(error) == READ_ONLY or _sqlite_code(error) == sqlite3.SQLITE_READONLY


def plan_is_stale(error: BaseException) -> bool:
    """A migration has changed the type of a column that a prepared statement returns."""
    diagnostics = getattr(error.__cause__, "diag", None)
    return getattr(diagnostics, "source_function", None) == "RevalidateCachedQuery"


@dataclass
class Policy:
    seconds: float
    while_waiting: Callable[[], AbstractContextManager[None]] = nullcontext
    """A turn stops its stall timer with this."""


policy: ContextVar[Policy | None] = ContextVar("outage_policy", default=None)


def current() -> Policy:
    return policy.get() or Policy(CALLER_SECONDS)


@contextmanager
def waiting_for(seconds: float = math.inf) -> Iterator[None]:
    """How long each of the block's steps waits for the database."""
    token = policy.set(chosen := Policy(seconds))
    try:
        yield
    finally:
        chosen.seconds = CALLER_SECONDS  # For a thread or a task that outlives the block.
        policy.reset(token)


class Retries:
    """Tracks the retries of one database step."""

    def __init__(self) -> None:
        self.policy = current()
        self._began = time.monotonic()
        self._pause = 0.01

    def pause_after(self, error: Error) -> float:
        """Seconds until the next try. Raises the error if there is to be none."""
        # These steps are short, so one that hits the site's `statement_timeout` was blocked by something
        # else.
        transient = is_outage(error) or plan_is_stale(error) or sqlstate(error) == QUERY_CANCELED
        if not transient or (waited := time.monotonic() - self._began) > self.policy.seconds:
            raise error
        logger.log(logging.WARNING if waited > 1 else logging.DEBUG, "Waiting for the database: %s", error)
        self._pause = min(self._pause * 2, 1)
        return self._pause


def postpone(row: Leased, **fields: Any) -> None:
    """Release work whose own code hit an outage, to retry later. At first this uses up no attempts."""
    age = (timezone.now() - (row.started_at or row.created_at)).total_seconds()
    if age < SITE_CODE_SECONDS:
        pause = backoff(1, first=max(age / 10, 1))
        row.release(retry_in=pause, handovers=row.handovers + 1, **fields)
    else:
        row.release(retry_in=backoff(row.attempts, first=10, longest=SITE_CODE_SECONDS), **fields)
