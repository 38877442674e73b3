"""Cursors are kept from one statement to the next, without the data that went through them."""

import tracemalloc

import pytest
from django.conf import settings
from django.db import DatabaseError, connections
from django.test.utils import CaptureQueriesContext

from agents_app.models import Conversation, cursors
from agents_app.runtime.process import db_connections


@pytest.fixture
def connection(transactional_db):
    """As a runner's thread has it."""
    connection = connections.create_connection("default")
    db_connections.prepare_statements(connection)
    connection.ensure_connection()
    yield connection
    connection.close()


def kept(connection):
    return [cursor for _, cursor in cursors._kept_cursors(connection).values()]


def test_one_cursor_serves_a_statement_whatever_its_values(connection):
    statement, values = "SELECT %s", [1, "text", None, 2**40, True, 1]
    assert cursors.fetch(connection, statement, [0]) == [(0,)]
    before = kept(connection)
    assert [cursors.fetch(connection, statement, [value])[0][0] for value in values] == values
    assert len(before) == 1
    assert kept(connection) == before


def test_a_statement_works_after_its_own_failure_and_on_a_new_connection(connection):
    statement = "SELECT abs(%s - 1)"
    assert cursors.fetch(connection, statement, [4]) == [(3,)]
    with pytest.raises(DatabaseError):
        cursors.fetch(connection, statement, [1 - 2**63])
    assert cursors.fetch(connection, statement, [3]) == [(2,)]
    for _ in range(2):
        connection.close()
        assert cursors.fetch(connection, statement, [2]) == [(1,)]
    connection.close()
    connection.ensure_connection()
    assert cursors.fetch(connection, statement, [1]) == [(0,)]


@pytest.mark.skipif(settings.ON_POSTGRES, reason="TEST_DATABASE=sqlite")
def test_a_row_that_cannot_be_read_leaves_no_snapshot_open(connection):
    Conversation.objects.bulk_create(Conversation(agent="a", name=name) for name in "ab")
    table = Conversation._meta.db_table
    with pytest.raises(DatabaseError) as _kept_with_its_traceback:
        cursors.fetch(connection, f"SELECT CAST(x'ff' AS text) FROM {table}", [])
    Conversation.objects.create(agent="a", name="c")
    assert cursors.fetch(connection, f"SELECT COUNT(*) FROM {table}", []) == [(3,)]


@pytest.mark.postgres
def test_a_connection_that_fails_its_health_check_is_replaced(connection):
    cursors.fetch(connection, "SELECT %s", [1])
    connection.connection.close()
    connection.health_check_enabled, connection.health_check_done = True, False
    assert cursors.fetch(connection, "SELECT %s", [2]) == [(2,)]


@pytest.mark.postgres
def test_a_kept_cursor_holds_neither_its_rows_nor_large_values(connection):
    cursors.fetch(connection, "SELECT repeat('x', %s)", [10**6])
    assert [cursor.pgresult.ntuples for cursor in kept(connection)] == [0]
    tracemalloc.start()
    try:
        assert cursors.fetch(connection, "SELECT length(%s)", ["x" * 10**7]) == [(10**7,)]
        assert tracemalloc.get_traced_memory()[0] < 10**7
    finally:
        tracemalloc.stop()


def test_only_so_many_cursors_are_kept(connection):
    for number in range(cursors.MAX_KEPT + 5):
        cursors.fetch(connection, f"SELECT {number}", [])
    assert len(kept(connection)) == cursors.MAX_KEPT


def test_djangos_query_log_still_sees_a_statement_that_has_a_kept_cursor(connection):
    cursors.fetch(connection, "SELECT %s", [1])
    with CaptureQueriesContext(connection) as queries:
        cursors.fetch(connection, "SELECT %s", [2])
    assert len(queries) == 1
