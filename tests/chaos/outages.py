"""Ways in which a database or a provider stays up and yet does not serve. Each ends with its block."""

import resource
import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import psycopg

from tests.chaos.cluster import TIMEOUT
from tests.support.processes import until


@contextmanager
def disk_full(cluster):
    """No web process can write to any file, its log included. The journal is a pipe, and goes on."""

    def limit(size):
        for process in running:
            with suppress(ProcessLookupError):
                if process.poll() is None:
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, hard))

    running, (soft, hard) = [web.popen for web in cluster.webs], resource.getrlimit(resource.RLIMIT_FSIZE)
    limit(0)
    try:
        yield
    finally:
        limit(soft)


@contextmanager
def long_transaction(cluster):
    """It holds every conversation's lock, which on SQLite is the whole database's."""
    if cluster.postgres:
        with _connected(cluster) as connection, connection.transaction():
            connection.execute("SELECT FROM agents_app_conversation ORDER BY id FOR NO KEY UPDATE")
            yield
    else:
        with closing(sqlite3.connect(cluster.folder / "site.db", timeout=TIMEOUT)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


@contextmanager
def max_connections(cluster):
    """Another program takes every free connection, and each that the site gives up meanwhile."""

    def take():
        while not over.is_set():
            if connection := _connect(cluster):
                taken.enter_context(closing(connection))
            else:
                full.set()
                over.wait(0.05)

    full, over = threading.Event(), threading.Event()
    with ExitStack() as taken:
        (taker := threading.Thread(target=take)).start()
        try:
            assert full.wait(TIMEOUT)
            yield
        finally:
            over.set()
            taker.join()


@contextmanager
def failover(cluster):
    """Sessions that begin meanwhile stay read-only afterwards, as those on a demoted server do."""
    with _connected(cluster, "template1") as admin:
        admin.execute("ALTER DATABASE postgres SET default_transaction_read_only = on")
        try:
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'postgres'")
            yield
        finally:
            admin.execute("ALTER DATABASE postgres RESET ALL")


@contextmanager
def switched_on(cluster, name):
    """The site's model and tools look for these files."""
    (switch := cluster.folder / name).touch()
    try:
        yield
    finally:
        switch.unlink()


def _connected(cluster, database="postgres"):
    """The sessions of an earlier fault may still be closing."""
    return closing(until(lambda: _connect(cluster, database), "a connection", TIMEOUT))


def _connect(cluster, database="postgres"):
    with suppress(psycopg.OperationalError):
        return psycopg.connect(f"{cluster.postgres.url}/{database}", autocommit=True)
    return None
