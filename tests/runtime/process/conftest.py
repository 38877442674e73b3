"""Real faults of the database. Each is a context manager, and the database is well again after it."""

import logging
import resource
from contextlib import closing, contextmanager

import psycopg
import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction

from agents_app.models import Conversation
from tests.support.processes import until
from tests.support.runner import on_runner_loop


@contextmanager
def disk_full():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def long_transaction():
    """It holds every conversation's lock, which on SQLite is the whole database's."""
    with transaction.atomic():
        list(Conversation.objects.locked())
        yield


@contextmanager
def _altered(change, undo, *, disconnect):
    site = connection.settings_dict
    url = "postgres://{USER}@{HOST}:{PORT}/postgres".format(**site)
    with closing(psycopg.connect(url, autocommit=True)) as admin:
        admin.execute(f'ALTER DATABASE "{site["NAME"]}" {change}')
        try:
            if disconnect:
                sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
                admin.execute(sessions, [site["NAME"]])
                connection.close()
            yield
        finally:
            admin.execute(f'ALTER DATABASE "{site["NAME"]}" {undo}')
            connection.close()


@pytest.fixture(autouse=True)
def _leave_no_broken_connection():
    """The async ORM's thread outlives the test, and its connection may have been ended."""
    yield
    on_runner_loop(sync_to_async(connections.close_all))


def demoted():
    """Sessions that begin meanwhile stay read-only afterwards, as those on a demoted server do."""
    return _altered("SET default_transaction_read_only = on", "RESET ALL", disconnect=True)


def no_new_connections(*, disconnect=False):
    """To a client this is `max_connections`, and it needs no 200 server processes."""
    return _altered("ALLOW_CONNECTIONS false", "ALLOW_CONNECTIONS true", disconnect=disconnect)


def no_connections():
    return no_new_connections(disconnect=True)


ON_SQLITE = pytest.mark.skipif(connection.vendor != "sqlite", reason="TEST_DATABASE=sqlite")
FAULTS = [
    pytest.param(disk_full, marks=ON_SQLITE),
    pytest.param(long_transaction, marks=ON_SQLITE, id="busy"),
    pytest.param(long_transaction, marks=pytest.mark.postgres, id="locked"),
    pytest.param(demoted, marks=pytest.mark.postgres),
    pytest.param(no_connections, marks=pytest.mark.postgres),
]


@pytest.fixture
def short_busy_timeout(monkeypatch):
    """For the site's own connections."""
    if connection.vendor == "sqlite":
        monkeypatch.setitem(connection.settings_dict["OPTIONS"], "timeout", 0.05)


@pytest.fixture(params=FAULTS)
def fault(request, monkeypatch):
    """While it lasts, whatever waits only for a limited time gives up at once."""

    @contextmanager
    def fault():
        with monkeypatch.context() as patch, request.param():
            patch.setattr("agents_app.runtime.process.outages.CALLER_SECONDS", 0)
            patch.setattr("agents_app.runtime.process.outages.REQUEST_SECONDS", 0.01)
            yield

    return fault


@pytest.fixture
def outlast(caplog):
    """Gives a function that returns once something has begun to wait."""
    caplog.set_level(logging.DEBUG, "agents_app.runtime")

    def waits():
        return sum("Waiting for the database" in message for message in caplog.messages)

    def outlast():
        before = waits()
        until(lambda: waits() > before, "work to wait")

    return outlast
