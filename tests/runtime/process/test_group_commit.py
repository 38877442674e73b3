"""Turns share commits, and nothing else."""

import asyncio
import json
import threading
from functools import partial

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import AnonymousUser
from django.db import IntegrityError, connection, transaction
from django.db.models import Count, Min

from agents_app import Agent, access
from agents_app.exceptions import LeaseLost
from agents_app.inbound import sending
from agents_app.llm import pacing
from agents_app.models import ChunkBatch, Conversation, Submission
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.process import db, event_loop, group_commit
from agents_app.runtime.turns import chunk_log
from agents_app.wire.requests import ChatRequest
from tests.live.visitors import message
from tests.support.processes import until
from tests.support.runner import on_runner_loop, skip_ahead, texts


def together(*steps):
    async def write_all():
        return await asyncio.gather(*map(outcome, steps))

    async def outcome(step):
        try:
            return await group_commit.write(step)
        except (Exception, LeaseLost) as error:
            return type(error)

    return on_runner_loop(write_all)


def creating(name, story):
    def step():
        Conversation.objects.create(agent="a", name=name)
        story.append(f"wrote {name}")
        db.after_commit(lambda: story.append(f"committed {name}"))
        return name

    return step


def test_steps_that_wait_together_share_a_commit(local, monkeypatch):
    monkeypatch.setattr(group_commit, "MAX_SECONDS", 60)
    story = []
    assert together(creating("a", story), creating("b", story)) == ["a", "b"]
    assert story == ["wrote a", "wrote b", "committed a", "committed b"]


def test_a_group_that_runs_out_of_time_leaves_the_rest_in_order(local, monkeypatch):
    monkeypatch.setattr(group_commit, "MAX_SECONDS", -1)
    story = []
    assert together(*(creating(name, story) for name in "abc")) == ["a", "b", "c"]
    assert story == [f"{what} {name}" for name in "abc" for what in ("wrote", "committed")]


def test_among_many_streams_steps_gather_for_the_next_commit(local, monkeypatch):
    async def one_by_one():
        await group_commit.write(creating("a", story))
        second = asyncio.ensure_future(group_commit.write(creating("b", story)))
        await asyncio.wait([second], timeout=0.2)
        return second, asyncio.ensure_future(group_commit.write(creating("c", story)))

    story = []
    with monkeypatch.context() as busy:
        busy.setattr(pacing.Pacer, "paced_streams", 10**6)
        busy.setattr(group_commit, "MAX_SECONDS", 20)
        steps = on_runner_loop(one_by_one)
        busy.setattr(pacing.Pacer, "paced_streams", 0)
        skip_ahead(20)
        on_runner_loop(lambda: asyncio.wait(steps))
    assert story == ["wrote a", "committed a", "wrote b", "wrote c", "committed b", "committed c"]


def test_among_many_streams_a_backlog_and_a_failure_wait_for_nothing(local, monkeypatch):
    def failing():
        raise ValueError

    monkeypatch.setattr(pacing.Pacer, "paced_streams", 10**6)
    monkeypatch.setattr(group_commit, "MAX_SECONDS", 100)  # Longer than `together` waits.
    monkeypatch.setattr(group_commit, "MAX_STEPS", 2)
    monkeypatch.setattr(group_commit, "_writer", event_loop.one_per_loop(group_commit._Writer))
    assert together(int, int, failing, int) == [0, 0, ValueError, 0]
    skip_ahead(100)


def test_running_turns_leave_room_in_each_commit_for_one_that_starts(local, monkeypatch):
    async def write_all():
        running = [group_commit.write(creating(name, story), ahead=True) for name in "abcd"]
        await asyncio.gather(*running, group_commit.write(creating("new", story)))

    monkeypatch.setattr(group_commit, "MAX_STEPS", 2)
    story = []
    on_runner_loop(write_all)
    assert story.index("committed new") < story.index("wrote c")


def test_a_turn_ends_ahead_of_those_that_wait_to_start(local, monkeypatch):
    class Brief(Agent):
        async def on_chat_message(self, turn):
            yield "Done."
            starts.extend(event_loop.submit(group_commit.write(status)) for _ in range(200))
            await asyncio.wrap_future(starts[0])

    def status():
        return Submission.objects.get().status

    monkeypatch.setattr(group_commit, "MAX_STEPS", 2)
    starts = []
    assert Brief("c").save_messages("Hello").text == "Done."
    seen = [start.result(30) for start in starts]
    assert (seen[0], seen[-1]) == ("running", "completed")


@pytest.mark.parametrize("failure", [ValueError, LeaseLost, IntegrityError])
def test_a_step_that_fails_is_undone_and_the_others_commit_once(local, failure):
    def failing():
        creating("b", story)()
        if failure is IntegrityError:
            creating("b", story)()
        raise failure(1)

    story = []
    assert together(creating("a", story), failing, creating("c", story)) == ["a", failure, "c"]
    assert sorted(Conversation.objects.values_list("name", flat=True)) == ["a", "c"]
    assert [line for line in story if "committed" in line] == ["committed a", "committed c"]


def test_many_failures_make_no_step_run_more_than_twice(local):
    def failing():
        raise ValueError

    story = []
    outcomes = together(*(step for name in "abcd" for step in (creating(name, story), failing)))
    assert outcomes[::2] == list("abcd")
    assert max(map(story.count, story)) <= 2


def test_a_step_that_spoils_the_commit_itself_fails_alone(local):
    def dangling():  # Foreign keys are checked at the commit.
        Conversation.objects.create(agent="a", name="b", parent_id=10**9)

    assert together(creating("a", []), dangling, creating("c", [])) == ["a", IntegrityError, "c"]


def limits():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')"
        )
        return cursor.fetchone()


@pytest.fixture
def on_group_thread(local):
    """Calls a function there, outside any transaction. The test gets a new connection, and leaves none."""

    def call(function):
        return db._pool("write-group").submit(function).result()

    call(lambda: connection.close())
    yield call
    call(lambda: connection.close())


@pytest.mark.postgres
def test_a_group_has_its_limits_after_a_change_of_settings_or_of_connection(on_group_thread, settings):
    for seconds in (7, 9):
        settings.AGENTS = {**settings.AGENTS, "LEASE_SECONDS": seconds}
        assert together(limits) == [("20ms", f"{seconds}s")]
    on_group_thread(lambda: connection.close())
    assert together(limits) == [("20ms", "9s")]


@pytest.mark.postgres
def test_behind_a_pooler_a_group_leaves_no_limits_to_other_clients(on_group_thread, settings, monkeypatch):
    monkeypatch.setattr("psycopg.ConnectionInfo.backend_pid", -1)
    settings.AGENTS = {**settings.AGENTS, "LEASE_SECONDS": 7}
    assert together(limits) == [("20ms", "7s")]
    assert on_group_thread(limits) == ("0", "0")


@pytest.mark.postgres
def test_a_step_that_waits_for_a_lock_holds_up_no_other(local, background, gate):
    def blocked():
        with lock_conversation(row.pk):
            return "got it"

    def free():
        db.after_commit(gate.pass_)

    row = Conversation.objects.create(agent="a", name="locked")
    with transaction.atomic(), lock_conversation(row.pk):
        both = background(together, blocked, free)
        gate.wait_until_reached()
        gate.open()
    assert both.result() == ["got it", None]


@pytest.mark.postgres
def test_a_slow_authorize_for_an_edit_holds_up_no_other_turn(echo, serving, background, gate):
    class Slow(echo):
        def authorize(self, user, action):
            if action == "edit":
                gate.pass_()
            return True

    Slow("c").save_messages("Hello")
    body = {"messages": Slow("c").messages[:1], "trigger": "regenerate-message"}
    request = ChatRequest.parse("again", body, max_bytes=1000)
    permit = access.require_to_write(Slow("c"), AnonymousUser(), "send")
    edit = background(together, partial(sending.accept, permit, request, run_here=False))
    gate.wait_until_reached()
    try:
        assert echo("other").submit_messages("Hi").wait(timeout=10).text == "re: Hi"
    finally:
        gate.open()
    assert edit.result()[0].submission.wait().text == "re: Hello"


@pytest.mark.postgres
def test_a_repeat_whose_turn_is_locked_is_counted_and_holds_up_no_other(echo, background):
    class Open(echo):
        def authorize(self, user, action):
            return True

    def has_waited():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE clock_timestamp() - waitstart > '0.1 s'")
            return cursor.fetchone()

    request = ChatRequest.parse("once", {"messages": [message("Hi")]}, max_bytes=1000)
    permit = access.require_to_write(Open("c"), AnonymousUser(), "send")
    send = partial(sending.accept, permit, request, run_here=False)
    together(send)
    with transaction.atomic():
        Submission.objects.select_for_update().get()
        repeat = background(together, send)
        until(lambda: repeat.done() or has_waited(), "the repeat")
        assert together(lambda: "free") == ["free"]
    repeat.result()
    assert Submission.objects.get().duplicates == 1


@pytest.fixture
def refusing_poison(local):
    """The database refuses any chunk that holds the word."""
    table = "agents_app_chunkbatch"
    if connection.vendor == "sqlite":
        rule = "WHEN NEW.lines LIKE '%poison%' BEGIN SELECT RAISE(ABORT, 'no_poison'); END"
        add, drop = f"CREATE TRIGGER no_poison BEFORE INSERT ON {table} {rule}", "DROP TRIGGER no_poison"
    else:
        add = f"ALTER TABLE {table} ADD CONSTRAINT no_poison CHECK (lines NOT LIKE '%poison%')"
        drop = f"ALTER TABLE {table} DROP CONSTRAINT no_poison"
    connection.cursor().execute(add)
    yield
    connection.cursor().execute(drop)


@pytest.mark.parametrize("more", [True, False], ids=["in mid-reply", "at the end"])
def test_a_chunk_that_cannot_be_stored_fails_its_own_turn_alone(refusing_poison, serving, more):
    class Speaker(Agent):
        async def on_chat_message(self, turn):
            yield "I say "
            await everyone.wait()
            yield self.name
            while more and not await Submission.objects.filter(status="error").aexists():
                yield {"type": "data-wait", "data": 1, "transient": True}

    everyone = asyncio.Barrier(3)
    turns = [Speaker(name).submit_messages("Speak") for name in ("one", "poison", "two")]
    first, poisoned, last = (turn.wait(timeout=30) for turn in turns)
    assert (first.text, last.text) == ("I say one", "I say two")
    assert (poisoned.status, poisoned.text) == ("error", "I say ")
    assert "no_poison" in poisoned.error
    assert set(Submission.objects.values_list("claims", flat=True)) == {1}


def test_deltas_that_share_a_commit_are_one_chunk(local):
    class Wordy(Agent):
        def on_chat_message(self, turn):
            return [f"{number} " for number in range(100)]

    result = Wordy("c").save_messages("Count")
    chunks = map(json.loads, Submission.objects.get().chunk_bodies())
    # The first words do not wait for the rest.
    assert [chunk["delta"] for chunk in chunks if "delta" in chunk] == ["0 ", result.text.removeprefix("0 ")]
    assert texts(Wordy("c"))[1].split() == list(map(str, range(100)))


def test_the_closing_chunks_share_the_commit_that_ends_the_turn(local, monkeypatch):
    class Brief(Agent):
        async def on_chat_message(self, turn):
            yield "Done."
            yield {"type": "finish-step"}
            await sync_to_async(Submission.objects.count)()  # As long as a commit takes to start.

    monkeypatch.setattr(chunk_log, "CLOSING_WAIT", 60)
    assert Brief("c").save_messages("Hello").text == "Done."
    batches = ChunkBatch.objects.order_by("end").values_list("lines", flat=True)
    assert [json.loads(line)["type"] for line in batches.last().split("\n")] == [
        "text-end",
        "finish-step",
        "finish",
    ]


def test_a_closing_chunk_is_stored_though_the_turn_goes_on(serving, gate):
    class Slow(Agent):
        def on_chat_message(self, turn):
            yield "Done."
            yield {"type": "finish-step"}
            gate.pass_()

    turn = Slow("c").submit_messages("Hello")
    until(lambda: '{"type":"finish-step"}' in turn.chunk_bodies(), "the closing chunk")
    gate.open()
    assert turn.wait().text == "Done."


def test_more_streams_than_one_commit_holds_all_keep_moving(serving, settings, monkeypatch):
    class Endless(Agent):
        async def on_chat_message(self, turn):
            """Talks until every turn has had several commits."""
            while not stop.is_set():
                yield "word "
                await asyncio.sleep(0.005)

    def slowest():
        return Submission.objects.annotate(commits=Count("chunks")).aggregate(n=Min("commits"))["n"]

    monkeypatch.setattr(chunk_log, "MAX_TURNS", 10)
    stop = threading.Event()
    turns = [Endless(str(number)).submit_messages("Talk") for number in range(chunk_log.MAX_TURNS * 2 + 1)]
    until(lambda: slowest() >= 4, "the slowest stream")
    stop.set()
    assert {turn.wait().status for turn in turns} == {"completed"}


@pytest.mark.parametrize(("count", "started"), [(1, 1), (2, 0)])
def test_only_a_step_that_is_alone_has_work_done_during_its_commit(local, monkeypatch, count, started):
    async def work():
        story.append("worked")

    story = []
    monkeypatch.setattr(group_commit, "MAX_SECONDS", 60)
    together(*[partial(group_commit.while_committing, work)] * count)
    assert story == ["worked"] * started
