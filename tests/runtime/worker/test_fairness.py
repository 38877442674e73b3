"""Shares take turns at a runner's slots. That is judged by the order in which work starts."""

from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.db.models.functions import Now
from django.utils import timezone

from agents_app import Agent
from agents_app.models import Conversation, Fiber, Schedule
from agents_app.runtime.worker import fairness, sweep
from agents_app.runtime.worker.slots import Slots
from tests.support.processes import until
from tests.support.queues import backlog, instructions

SLOTS = 4


@pytest.fixture
def starts():
    return []


@pytest.fixture
def noting(local, settings, starts, gate):
    settings.AGENTS = {**settings.AGENTS, "CONCURRENCY": SLOTS, "POLL_SECONDS": 3600}

    class Noting(Agent):
        pauses_after = None

        def note(self, payload):
            starts.append(self.name)
            if self.pauses_after and len(starts) > self.pauses_after:
                gate.pass_()

        def on_chat_message(self, turn):
            self.note(None)
            yield "Done."

    return Noting


def conversations(count, prefix="crowd", **fields):
    rows = (Conversation(agent="noting", name=f"{prefix} {n}", **fields) for n in range(count))
    return Conversation.objects.bulk_create(rows)


def test_a_share_is_the_tenant_else_the_owner_else_the_conversation(noting):
    ann = User.objects.create(username="ann")
    agents = [noting.create("a", owner=ann, tenant="acme"), noting.create("b", owner=ann), noting.create("c")]
    expected = ["tenant acme", f"owner {ann.pk}", f"conversation {Conversation.objects.get(name='c').pk}"]
    for agent, share in zip(agents, expected, strict=True):
        for worker in (agent, agent.sub_agent(noting, "child").sub_agent(noting, "grandchild")):
            worker.submit_messages("Hi")
            worker.queue("note")
            assert [worker.submissions.get().share, worker.fibers.get().share] == [share, share]


@pytest.mark.parametrize(
    ("crowd", "spread", "single", "by"),
    [
        ("turn", 200, "turn", "tenant"),
        ("turn", 200, "job", "owner"),
        ("job", 200, "job", "tenant"),
        ("job", 10, "turn", "owner"),
        ("item", 8, "item", "tenant"),
    ],
)
def test_anothers_work_starts_within_two_rounds_of_the_slots(
    noting, gate, request, crowd, spread, single, by
):
    """It comes with no notice, as from another process, while the crowd is being served."""

    def share(name):
        return {by: name if by == "tenant" else User.objects.create(username=name)}

    crowd_model = type(backlog(crowd, conversations(spread, **share("a")), each=200 // spread)[0])
    noting.pauses_after = 10
    request.getfixturevalue("serving")
    gate.wait_until_reached()
    [row] = backlog(single, conversations(1, "other", **share("b")))
    arrived = timezone.now()
    gate.open()
    until(lambda: row.refresh_from_db() or row.started_at)
    assert (
        crowd_model.objects.filter(started_at__gt=arrived, started_at__lt=row.started_at).count() <= 2 * SLOTS
    )


def test_more_shares_than_one_sweep_reads_each_get_a_turn_before_any_gets_many(noting, starts, request):
    backlog("item", crowd := conversations(30), each=4)
    request.getfixturevalue("serving")
    until(lambda: len(starts) == 120)
    assert set(starts[:45]) == {row.name for row in crowd}


def test_long_queues_and_blocked_shares_hide_no_ready_work(noting, starts, settings, request):
    blocked = conversations(20, "blocked")
    for kind in ("turn", "item"):
        for rows in (blocked, conversations(1, f"long {kind}", tenant="acme")):
            model = type(backlog(kind, rows)[0])
            model.objects.filter(conversation__in=rows).update(claimable_at="2100-01-01T00:00Z")
            backlog(kind, rows, each=100 // len(rows))
    backlog("item", conversations(1, "free", tenant="acme"), each=3)
    Fiber.objects.filter(conversation__name="free 0").update(share="")  # As version 0.1.0 records them.
    backlog("job", conversations(1, "behind", tenant="acme"))
    settings.AGENTS = {**settings.AGENTS, "POLL_SECONDS": 0.05}
    request.getfixturevalue("serving")
    until(lambda: len(starts) == 4)
    assert sorted(starts) == ["behind 0", *["free 0"] * 3]


def test_a_schedule_is_not_kept_waiting_by_anothers_crowd_of_them(noting, starts, request):
    for rows in (conversations(600, tenant="a"), conversations(1, "other", tenant="b")):
        due = {"callback": "note", "max_attempts": 1, "next_run_at": timezone.now()}
        Schedule.objects.bulk_create(Schedule(conversation=row, **due) for row in rows)
    request.getfixturevalue("serving")
    until(lambda: "other 0" in starts)
    assert starts.index("other 0") < 100


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite counts its instructions.")
@pytest.mark.parametrize("shape", ["one queue", "one tenant", "a share each"])
def test_a_sweep_costs_no_more_for_a_larger_backlog(noting, shape):
    def cost(more):
        spread = 1 if shape == "one queue" else more
        rows = conversations(spread, str(more), tenant="" if shape == "a share each" else "acme")
        for kind in ("turn", "item"):
            backlog(kind, rows, each=more // spread)
        with instructions() as count:
            due = sweep.find(fairness.Rotation().search([]), live_limit=8, schedules=True)
        assert due.live
        assert all(page.ready for page in due.pages)
        return count[0]

    noting("live").submit_messages("Hi", source="client")
    small, large = cost(80), cost(400)
    assert large < 1.2 * small


@pytest.mark.parametrize("kind", ["turn", "item"])
def test_a_dead_runners_work_does_not_wait_behind_its_shares_backlog(noting, starts, request, kind):
    backlog(kind, conversations(40, tenant="acme"))
    [row] = backlog(kind, conversations(1, "cut off", tenant="acme"))
    dead = {"status": "running", "claims": 1, "lease_token": uuid4(), "overdue": True}
    type(row).objects.filter(pk=row.pk).update(**dead, claimable_at=Now())
    request.getfixturevalue("serving")
    until(lambda: "cut off 0" in starts)
    assert starts.index("cut off 0") < 5 * SLOTS


def test_no_slot_is_free_once_more_are_taken_back_than_there_are(noting):
    slots = Slots()
    for conversation in range(SLOTS + 2):  # Two were lent during a wait for a rate limit.
        slots.add(conversation, 1)
    assert not slots.free
