"""What background work costs in statements, and that sharing them costs no fiber its own outcome."""

import threading

import pytest
from django.db import connection, transaction
from django.db.backends.utils import CursorWrapper
from django.db.models.expressions import RawSQL
from django.test.utils import CaptureQueriesContext

from agents_app import Agent, tasks
from agents_app.exceptions import LeaseLost
from agents_app.models import Conversation, Fiber, FiberStep, Schedule, Submission
from agents_app.runtime.fibers import claiming
from agents_app.runtime.process import db, db_connections
from agents_app.runtime.worker import beat, fairness, sweep
from tests.support.processes import until
from tests.support.queues import backlog


@pytest.fixture
def noted():
    return []


@pytest.fixture
def worker(local, noted):
    class Worker(Agent):
        def note(self, payload):
            noted.append((self.name, payload))

    return Worker


@pytest.fixture
def statements(monkeypatch):
    """All that the runner's threads send. One that is sent for many rows at once counts once."""
    sent, send = [], CursorWrapper._execute_with_wrappers

    def sending(self, sql, *arguments, **options):
        if threading.current_thread().name.startswith("agents-"):
            sent.append(sql)
        return send(self, sql, *arguments, **options)

    monkeypatch.setattr(CursorWrapper, "_execute_with_wrappers", sending)
    return sent


def conversations(count):
    return Conversation.objects.bulk_create(Conversation(agent="worker", name=str(n)) for n in range(count))


def outcomes():
    until(lambda: not Fiber.objects.open().exists(), "the fibers to end")
    return list(Fiber.objects.order_by("pk").values_list("status", flat=True))


@pytest.mark.parametrize(
    ("method", "arguments"), [("queue", ["note", {"a": 1}]), ("submit_messages", ["Hi"])]
)
def test_recording_work_is_one_statement_and_gives_the_stored_row(worker, method, arguments):
    record = getattr(worker.create("c"), method)
    with CaptureQueriesContext(connection) as queries:
        row = record(*arguments)
    assert (len(queries), row.accepted) == (1, True)
    stored = type(row).objects.get()
    names = [field.attname for field in row._meta.concrete_fields]
    assert {name: getattr(row, name) for name in names} == {name: getattr(stored, name) for name in names}


@pytest.mark.postgres
@pytest.mark.parametrize("pooled", [False, True])
def test_a_loop_that_records_work_prepares_only_that_and_not_behind_a_pooler(
    worker, background, monkeypatch, pooled
):
    def prepared_after_a_loop():
        for _ in range(db_connections.USES_BEFORE_PREPARING + 2):
            worker("c").queue("note")
            Fiber.objects.count()
        with connection.cursor() as cursor:
            cursor.execute("SELECT left(statement, 6) FROM pg_prepared_statements")
            return cursor.fetchall()

    if pooled:
        monkeypatch.setattr("psycopg.ConnectionInfo.backend_pid", -1)
    assert background(prepared_after_a_loop).result() == ([] if pooled else [("INSERT",)])


def test_a_backlog_shares_its_statements_and_keeps_each_queues_order(worker, noted, statements, request):
    for number in range(4):
        backlog("item", Conversation.objects.all() or conversations(64))
        Fiber.objects.filter(payload=None).update(payload=number)
    request.getfixturevalue("serving")
    assert outcomes() == ["completed"] * 256
    assert sorted(noted, key=lambda note: int(note[0])) == [(str(c), n) for c in range(64) for n in range(4)]
    assert len(statements) < 3 * 256  # One by one, each takes ten.


def test_a_fiber_that_is_corrupt_or_cancelled_takes_no_other_with_it(worker, request):
    def cancel_itself(self, payload):
        Fiber.objects.filter(fiber_id=self.fiber.fiber_id).update(
            status="aborted", lease_token=None, finished_at="2030-01-01T00:00Z"
        )

    worker.cancel_itself = cancel_itself
    backlog("job", conversations(6))
    Fiber.objects.filter(conversation__name="1").update(payload=RawSQL("'{'", []))
    Fiber.objects.filter(conversation__name="3").update(callback="cancel_itself")
    request.getfixturevalue("serving")
    assert outcomes() == ["completed", "error", "completed", "aborted", "completed", "completed"]


@pytest.mark.postgres
def test_a_locked_conversation_holds_up_only_its_own_fiber(worker, noted, request):
    backlog("job", conversations(4))
    with transaction.atomic():
        worker("1").set_state("held")
        request.getfixturevalue("serving")
        until(lambda: Fiber.objects.filter(status="completed").count() == 3)
        assert sorted(name for name, _ in noted) == ["0", "2", "3"]
    assert outcomes() == ["completed"] * 4


def test_a_step_is_one_statement_which_a_lost_lease_refuses(worker, statements, serving, noted):
    def flow(self, payload):
        self.fiber.step("first", lambda: {"a": 1})
        try:
            self.fiber.step(
                "second", lambda: Fiber.objects.update(lease_token=None, claimable_at="2100-01-01T00:00Z")
            )
        except LeaseLost:
            noted.append("refused")
            raise

    worker.flow = flow
    worker("c").run_workflow("flow")
    until(lambda: noted)
    assert list(FiberStep.objects.values_list("name", "value")) == [("first", {"a": 1})]
    assert sum("INSERT" in sql and "fiberstep" in sql for sql in statements) == 2


def test_an_idle_sweep_is_one_statement(worker):
    worker("c").schedule(3600, "note")
    with CaptureQueriesContext(connection) as queries:
        sweep.find(fairness.Rotation().search([]), live_limit=1, schedules=True)
    assert len(queries) == 1


def test_with_celery_a_worker_fires_schedules_only_after_a_tick(
    worker, noted, settings, monkeypatch, request
):
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "celery"}
    monkeypatch.setattr(beat, "_in_force_until", 0)
    worker("c").schedule(0, "note", "before")
    backlog("job", conversations(1))
    request.getfixturevalue("serving")
    assert (outcomes(), Schedule.objects.count()) == (["completed"], 1)
    tasks.tick()
    worker("c").schedule(0, "note", "after")
    until(lambda: {("c", "before"), ("c", "after")} <= set(noted))


@pytest.mark.postgres
def test_after_a_burst_that_the_statistics_miss_no_claim_reads_through_the_backlog(worker):
    def rows_read():
        cursor.execute(
            "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'agents_%'"
            " AND relname <> 'agents_app_conversation'"  # Once analysed, so small a table is rightly scanned.
        )
        return cursor.fetchone()[0]

    crowd, cursor = conversations(20), connection.cursor()
    for kind, model in {"turn": Submission, "job": Fiber}.items():
        backlog(kind, crowd, each=20)
        model.objects.update(status="completed", finished_at="2030-01-01T00:00Z")
        cursor.execute(f"VACUUM ANALYZE {model._meta.db_table}")
        backlog(kind, crowd, each=30)
    with db.atomic():
        before = rows_read()
        due = sweep.find(fairness.Rotation().search([]), live_limit=1, schedules=True)
        queues = [ready.queue for ready in due.pages[1].ready[:10]]
        assert all(map(claiming._claim_plain(queues).get, queues))
        assert rows_read() - before < 3000  # With the wrong index, it is 600 for each row that is examined.
