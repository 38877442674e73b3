"""Accepted work waits for the database, uses up no attempts, and keeps what it has in hand."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group
from django.db import Error, close_old_connections, connection, transaction

from agents_app import Agent, tasks, tool
from agents_app.models import Submission
from agents_app.models.leases import LeasedQuerySet
from agents_app.runtime.execution import heartbeat
from agents_app.runtime.process import db, outages
from agents_app.runtime.process.dispatch import Queue
from agents_app.runtime.worker import runner
from tests.runtime.process.conftest import (
    ON_SQLITE,
    demoted,
    long_transaction,
    no_connections,
    no_new_connections,
)
from tests.runtime.tools.conftest import Script, call
from tests.support.processes import until
from tests.support.runner import on_runner_loop, outlast_the_lease, pass_the_stall_limit, wait_for_chunks


@pytest.fixture
def worker(local, gate, short_busy_timeout):
    class Worker(Agent):
        model, runs = Script().model, []

        @tool
        def charge(self):
            self.runs.append("charge")
            gate.pass_()
            return "charged"

        def item(self, payload):
            self.charge()

        def workflow(self, payload):
            self.fiber.step("charge", self.charge, retry=1)
            self.fiber.sleep("pause", 0)

    return Worker


def start(row, *lane):
    """With no sweep, so that whatever waits is this work."""
    on_runner_loop(lambda: runner.current().run_next(Queue(row.conversation_id, *lane)))


def strike(fault, gate, outlast):
    gate.wait_until_reached()
    with fault():
        gate.open()
        outlast()
        pass_the_stall_limit()


def test_a_tools_result_is_kept(worker, fault, gate, outlast):
    turn = worker("c").submit_messages(call("charge"))
    start(turn)
    strike(fault, gate, outlast)
    assert (ended(turn), turn.result.text, worker.runs) == (("completed", 1), "charged", ["charge"])


@pytest.mark.parametrize("kind", ["item", "workflow"])
def test_a_callback_or_a_step_that_has_run_is_not_run_again(worker, fault, gate, outlast, kind, request):
    agent = worker("c")
    agent.queue("item", retry=1) if kind == "item" else agent.run_workflow("workflow")
    fiber = agent.fibers.get()
    start(fiber, fiber.lane)
    # A step needs no lock, and the sleep after it waits for one within the database.
    is_quiet = request.node.callspec.id == "locked-workflow"
    strike(fault, gate, (lambda: None) if is_quiet else outlast)
    assert (ended(fiber), worker.runs) == (("completed", 1), ["charge"])


def test_a_replys_chunks_and_its_ending_are_kept(echo, fault, gate, outlast):
    turn = echo("c").submit_messages("hold")
    start(turn)
    wait_for_chunks(turn)
    strike(fault, gate, outlast)
    assert (ended(turn), turn.result.text) == (("completed", 1), "re: hold")


def ended(row):
    until(lambda: row.refresh_from_db() or not row.is_open, "the work to end")
    return row.status, row.claims


async def connect_every_thread():
    """The runner's own, so that they can go on when no new connection is allowed."""

    def connect(all_busy):
        all_busy.wait()  # So that no thread takes two.
        connection.close()  # An earlier test may have ended it.
        connection.ensure_connection()

    for purpose, threads in [("write", db._writers()), ("write-group", 1), ("read", db.READERS)]:
        step = partial(connect, threading.Barrier(threads, timeout=30))
        await asyncio.gather(*(db._on_thread(purpose, step) for _ in range(threads)))


@pytest.mark.postgres
def test_a_turn_whose_own_code_cannot_connect_uses_up_no_attempts(serving, gate, monkeypatch):
    monkeypatch.setattr("agents_app.runtime.process.outages.backoff", lambda attempt, **limits: 0)
    tries = []

    class Counter(Agent):
        def on_chat_message(self, turn):
            gate.pass_()
            tries.append(1)
            return str(Group.objects.count())

    on_runner_loop(connect_every_thread)
    turn = Counter("c").submit_messages("Count")
    gate.wait_until_reached()
    with no_new_connections():
        gate.open()
        until(lambda: len(tries) > 6, "more tries than a turn has attempts")
    assert (ended(turn)[0], turn.attempts) == ("completed", 1)


@pytest.mark.postgres
def test_an_async_generator_gets_a_new_connection_after_an_outage(local, monkeypatch):
    monkeypatch.setattr("agents_app.runtime.process.outages.backoff", lambda attempt, **limits: 0)

    class Counter(Agent):
        async def on_chat_message(self, turn):
            yield str(await Group.objects.acount())

    assert Counter("c").save_messages("Count").text == "0"
    with no_connections():
        pass
    assert Counter("c").submit_messages("Again").wait(timeout=20).text == "0"


@pytest.mark.postgres
def test_a_lease_is_renewed_though_the_heartbeat_cannot_connect(echo, gate, settings, monkeypatch):
    def noting_its_session(rows, tokens, renew=LeasedQuerySet.renew):
        sessions.append(connection.connection.info.backend_pid)
        return renew(rows, tokens)

    sessions = []
    monkeypatch.setattr(LeasedQuerySet, "renew", noting_its_session)
    settings.AGENTS = {**settings.AGENTS, "LEASE_SECONDS": 0.3}
    on_runner_loop(connect_every_thread)
    start(turn := echo("c").submit_messages("hold"))
    until(lambda: sessions, "a heartbeat")
    with no_new_connections():
        connection.cursor().execute("SELECT pg_terminate_backend(%s)", sessions[-1:])
        outlast_the_lease(turn)
    gate.open()
    assert ended(turn) == ("completed", 1)


@pytest.mark.postgres
def test_the_beat_that_finds_its_connection_broken_still_renews_the_lease(echo, background, monkeypatch):
    """The process has lost its lock with that connection, so its leases are in their grace period."""

    def beat_after_a_break():
        with suppress(Error):
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
        heartbeat._renew(Submission.objects.all(), {token})

    monkeypatch.setattr(db, "write_once", lambda step: asyncio.sleep(0))  # The writers' may be broken too.
    turn = echo("c").submit_messages("Hi")
    Submission.objects.update(lease_token=(token := uuid4()), overdue=True)
    background(beat_after_a_break).result()
    turn.refresh_from_db()
    assert not turn.overdue


@pytest.mark.postgres
def test_connections_that_only_read_leave_a_demoted_server_too(local):
    def is_read_only():
        with connection.cursor() as cursor:
            cursor.execute("SHOW transaction_read_only")
            time.sleep(0.02)  # So that each thread gets a share.
            return cursor.fetchone()[0] == "on"

    async def sessions(use):
        return set(await asyncio.gather(*(use(is_read_only) for _ in range(8))))

    with demoted():
        assert on_runner_loop(lambda: sessions(db.read)) == {True}
        assert on_runner_loop(lambda: sessions(db.write)) == {True}
    on_runner_loop(lambda: db.write(Group.objects.create, name="written"))
    assert on_runner_loop(lambda: sessions(db.read)) == {False}


@pytest.mark.postgres
@pytest.mark.parametrize("task", ["tick", "send_prompt"])
def test_a_celery_tasks_persistent_connection_leaves_a_demoted_server(echo, monkeypatch, task):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", None)
    monkeypatch.setattr("agents_app.runtime.worker.health._next_tick_report", 0)
    run = tasks.tick if task == "tick" else partial(tasks.send_prompt, "echo", "Hi", "c")
    with demoted():
        with pytest.raises(Error, match="read-only"):
            run()
        close_old_connections()  # As Celery does between tasks.
        assert connection.connection is None


@pytest.mark.postgres
def test_a_turn_that_waits_for_a_lock_holds_up_no_other_and_can_be_cancelled(echo, gate, outlast, background):
    turn = echo("c").submit_messages("hold")
    start(turn)
    wait_for_chunks(turn)
    with long_transaction():
        gate.open()
        outlast()
        assert background(echo("other").save_messages, "hi").result(30).text == "re: hi"
        echo("c").cancel_submission(turn.submission_id)
    until(lambda: not on_runner_loop(lambda: runner.current().tasks), "the attempt to stop")
    assert ended(turn) == ("aborted", 1)


def test_a_process_stops_on_time(echo, fault, gate, outlast):
    turn = echo("c").submit_messages("hold")
    start(turn)
    wait_for_chunks(turn)
    with fault():
        gate.open()
        outlast()
        on_runner_loop(lambda: runner.current().stop())
        assert not on_runner_loop(lambda: runner.current().tasks)
    assert Submission.objects.get().is_open


@pytest.mark.parametrize(
    "statement", ["SELECT * FROM nowhere", "INSERT INTO auth_group (name) VALUES (NULL)"]
)
def test_the_works_own_errors_are_not_waited_for(serving, statement):
    class Mistaken(Agent):
        def workflow(self, payload):
            self.fiber.step("only", lambda: connection.cursor().execute(statement), retry=1)

    Mistaken("c").run_workflow("workflow")
    fiber = Mistaken("c").fibers.get()
    until(lambda: fiber.steps.filter(outcome="failed", failures=1).exists())


@ON_SQLITE
def test_a_full_database_is_told_behind_the_rollback_that_it_spoils(local):
    cursor = connection.cursor()
    [(pages,)] = cursor.execute("PRAGMA max_page_count = 1")  # Earlier tests may have left most of them free.
    try:
        with pytest.raises(Error) as raised, transaction.atomic(), transaction.atomic():
            Group.objects.create(name="x" * (pages * 4096 + 2**24))
    finally:
        connection.close()
    assert outages.is_outage(raised.value)
