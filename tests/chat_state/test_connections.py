"""The adapter's own threads and connections."""

import asyncio
import logging

import psycopg
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import OperationalError, connection, transaction

from tests.chat_state.conftest import Blocking
from tests.chat_state.samples import HOUR, connected, drain, entry

# Ends its own session at the first item that is inserted, at once or else as that commits.
SABOTAGE = """
CREATE SEQUENCE tries;
CREATE FUNCTION die_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF nextval('tries') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5); END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER die AFTER {event} ON chat_state_item {when} FOR EACH ROW EXECUTE FUNCTION die_once()
"""
# Only the adapter's: the runner's idle threads are other tests' business.
OUR_SESSIONS_END = """
SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
WHERE datname = %s AND application_name = 'chat_state'
"""


def connect(**options):
    database = connection.settings_dict
    address = {name.lower(): database[name] for name in ("HOST", "PORT", "USER")}
    return psycopg.connect(**address, **{"dbname": database["NAME"], "autocommit": True, **options})


@pytest.fixture
def sabotage(transactional_db):
    with connect() as server:
        yield lambda event, when="": server.execute(SABOTAGE.format(event=event, when=when))
        server.execute("DROP FUNCTION die_once CASCADE; DROP SEQUENCE tries")


def test_calls_are_no_part_of_the_callers_transaction_and_log_no_value(transactional_db, settings, caplog):
    settings.DEBUG, state = True, Blocking()
    state.set("slack:installation:T1", "xoxb-before")
    with caplog.at_level(logging.DEBUG):
        state.set("slack:installation:T1", "xoxb-1")
    assert "xoxb" not in caplog.text
    if settings.ON_POSTGRES:  # On SQLite the open transaction would hold the only write lock.
        with transaction.atomic():
            state.set("k", 1)
            transaction.set_rollback(True)
        assert state.get("k") == 1


def test_a_task_may_outlive_the_sync_code_that_started_it(transactional_db):
    """As a handler does its webhook under sync-only middleware, where `sync_to_async` would raise."""

    async def handler(responded):
        await responded.wait()
        return await (await connected()).set_if_not_exists("k", 1)

    async def view(responded):
        return asyncio.create_task(handler(responded))

    async def server():
        responded = asyncio.Event()
        task = await sync_to_async(async_to_sync(view))(responded)
        responded.set()
        return await task

    assert asyncio.run(server())


@pytest.mark.postgres
async def test_calls_wait_out_a_database_that_went_away_and_happen_once(threaded):
    await asyncio.gather(*(threaded.enqueue(f"t:{n}", entry("before"), 5) for n in range(12)))
    name = connection.settings_dict["NAME"]
    with connect(dbname="postgres") as server:
        server.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS false')
        try:
            server.execute(OUR_SESSIONS_END, [name])
            calls = asyncio.gather(
                threaded.append_to_list("list", 1),
                threaded.enqueue("t:0", entry("after"), 5),
                threaded.dequeue("t:1"),
                threaded.acquire_lock("t:2", HOUR),
            )
            assert not (await asyncio.wait([calls], timeout=0.2))[0]
        finally:
            server.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS true')
    _, depth, taken, lock = await calls
    assert (depth, taken.message.id, lock.thread_id) == (2, "before", "t:2")
    assert (await threaded.get_list("list"), await drain(threaded, "t:0")) == ([1], ["before", "after"])


@pytest.mark.postgres
def test_an_append_that_was_cut_off_before_its_commit_is_repeated(sabotage):
    sabotage("INSERT")
    Blocking().append_to_list("k", 1)
    assert Blocking().get_list("k") == [1]


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("event", "call"),
    [
        ("INSERT", lambda state: state.append_to_list("k", 1)),
        ("INSERT", lambda state: state.enqueue("t", entry(2), 5)),
        ("DELETE", lambda state: state.dequeue("t")),
    ],
    ids=["append", "enqueue", "dequeue"],
)
def test_a_call_that_may_have_committed_is_not_repeated(sabotage, event, call):
    state = Blocking()
    state.enqueue("t", entry(1), 5)
    sabotage(event, "INITIALLY DEFERRED")
    with pytest.raises(OperationalError):
        call(state)
    assert (state.get_list("k"), state.queue_depth("t")) == ([], 1)


@pytest.mark.postgres
async def test_a_stuck_shard_holds_up_no_other(threaded):
    await threaded.subscribe("stuck:1")
    with connect(autocommit=False) as rival:
        rival.execute("SELECT FROM chat_state_shard FOR UPDATE")
        stuck = asyncio.gather(*(threaded.append_to_list("msg-history:stuck:1", n) for n in range(12)))
        await asyncio.sleep(0.6)  # Past the first lock timeout.
        assert await threaded.acquire_lock("free:1", HOUR)
        assert not stuck.done()
    await stuck
    assert sorted(await threaded.get_list("msg-history:stuck:1")) == list(range(12))
