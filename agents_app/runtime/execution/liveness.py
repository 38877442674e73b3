"""Tells a dead process from a busy one, by a lock that it keeps while it holds leases.

The system frees the lock as soon as the process dies. A process that cannot take one, or whose machine
drops off the network, is only noticed when its leases run out.
"""

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from django.core.files import locks
from django.db import connections
from django.db.models import BigIntegerField, BooleanField, Func, QuerySet
from django.db.models.functions import Cast

from agents_app.models import Process, prepared, sql
from agents_app.models.base import alias
from agents_app.models.lease_tokens import this_holder
from agents_app.models.process import Role
from agents_app.runtime.process import db, db_connections

RECORD_EVERY_SECONDS = 3600  # Well before the row would be pruned.


class ProcessLocks(ABC):
    @abstractmethod
    def hold(self) -> None:
        """Take this process's lock, unless it still has it."""

    @abstractmethod
    def release(self) -> None:
        """Give the lock up without seeming dead."""

    @abstractmethod
    def close(self) -> None:
        """Tidy up without using the database, which may be gone as the process exits."""

    @abstractmethod
    def dead(self) -> list[int]:
        """The other processes that took a lock and no longer have it."""

    @abstractmethod
    def forget(self, holder: int) -> None: ...


def process_locks() -> ProcessLocks:
    connection = connections[alias()]
    if connection.vendor == "postgresql":
        return _AdvisoryLocks()
    name = str(connection.settings_dict["NAME"])
    file = url2pathname(urlsplit(name).path) if name.startswith("file:") else name
    return _FileLocks(Path(f"{file}-locks"))


class _AdvisoryLocks(ProcessLocks):
    """The lock belongs to the calling thread's connection, and a row says that it was taken."""

    def __init__(self) -> None:
        self._session: object = None
        self._record_at = 0.0

    def hold(self) -> None:
        connection = connections[alias()]
        connection.ensure_connection()
        if connection.connection is not self._session or time.monotonic() > self._record_at:
            if db_connections.owns_session(connection):
                db.transact(self._take)
            self._session, self._record_at = connection.connection, time.monotonic() + RECORD_EVERY_SECONDS

    def _take(self) -> None:
        with connections[alias()].cursor() as cursor:
            cursor.execute(sql.LOCK_FOR_SESSION, [this_holder()])
        Process.objects.record(Role.HOLDER, str(this_holder()))

    def release(self) -> None:
        if self._session and self._session is connections[alias()].connection:  # It is not worth a new one.
            self.forget(this_holder())
        self.close()

    def close(self) -> None:
        self._session = None  # The lock itself ends with the connection.

    def dead(self) -> list[int]:
        return [int(name) for name, is_free in _holders(str(this_holder())) if is_free]

    def forget(self, holder: int) -> None:
        Process.objects.filter(role=Role.HOLDER, name=str(holder)).delete()


@prepared.select
def _holders(own: str) -> QuerySet[Process, Any]:
    key = Cast("name", BigIntegerField())
    is_free = Func(key, function=sql.TRY_LOCK_FOR_TRANSACTION, output_field=BooleanField())
    return Process.objects.filter(role=Role.HOLDER).exclude(name=own).values_list("name", is_free)


class _FileLocks(ProcessLocks):
    """One empty file for each process, in a folder beside the SQLite database."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own = folder / str(this_holder())
        self._file: IO[bytes] | None = None

    def hold(self) -> None:
        if not (db.is_in_memory(connections[alias()]) or (self._file and self._own.exists())):
            self.close()
            self._folder.mkdir(exist_ok=True)
            self._file = self._own.open("wb")
            locks.lock(self._file, locks.LOCK_EX)

    def release(self) -> None:
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
            self.forget(this_holder())

    def dead(self) -> list[int]:
        others = (path for path in self._folder.glob("*") if path.name.isdecimal() and path != self._own)
        return [int(path.name) for path in others if _is_unlocked(path)]

    def forget(self, holder: int) -> None:
        with suppress(OSError):  # The folder stays while it has other files.
            (self._folder / str(holder)).unlink()
            self._folder.rmdir()


def _is_unlocked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return locks.lock(file, locks.LOCK_SH | locks.LOCK_NB)
    return False
