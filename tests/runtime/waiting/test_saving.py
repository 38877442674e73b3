"""Waiting for turns."""

import asyncio
import threading
from uuid import uuid4

import pytest
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connection, transaction

from agents_app import Agent, user_message
from agents_app.exceptions import LeaseLost, WouldDeadlock
from agents_app.models import Fiber
from agents_app.runtime.definitions import agents
from tests.support.processes import until
from tests.support.runner import outlast_the_lease, texts


def appending(text):
    return lambda messages: [*messages, user_message(f"{text} after {len(messages)}")]


def test_queued_functions_each_see_the_history_of_their_moment(echo, gate, background):
    agent = echo("c")
    calls = [background(agent.save_messages, "hold")]
    gate.wait_until_reached()
    for name in "abc":
        calls.append(background(agent.save_messages, appending(name)))
        until(lambda: agent.submissions.count() == len(calls))
    last = agent.submit_messages("last")
    gate.open()
    assert [call.result().text for call in calls[1:]] == ["re: a after 2", "re: b after 4", "re: c after 6"]
    last.wait()
    assert texts(agent)[::2] == ["hold", "a after 2", "b after 4", "c after 6", "last"]


def test_nothing_passes_a_reservation_while_its_function_runs(echo, serving, gate, background, settings):
    settings.AGENTS = {**settings.AGENTS, "LEASE_SECONDS": 1.5}
    agent = echo("c")
    call = background(agent.save_messages, lambda messages: gate.pass_() or "first")
    gate.wait_until_reached()
    later = agent.submit_messages("second")
    outlast_the_lease(agent.submissions.first())
    with pytest.raises(TimeoutError):
        later.wait(timeout=0)
    gate.open()
    assert (call.result().text, later.wait().text) == ("re: first", "re: second")
    assert texts(agent)[::2] == ["first", "second"]


def test_a_function_does_not_undo_a_write_made_while_it_ran(echo, gate, background):
    agent, note = echo("c"), user_message("old")
    agent.persist_messages(note)
    call = background(agent.save_messages, lambda messages: gate.pass_() or [*messages, "go"])
    gate.wait_until_reached()
    agent.persist_messages({**user_message("new"), "id": note["id"]})
    gate.open()
    call.result()
    assert texts(agent) == ["new", "go", "re: go"]


def test_a_function_that_raises_stores_nothing_and_frees_the_queue(echo):
    agent = echo("c")
    with pytest.raises(ZeroDivisionError):
        agent.save_messages(lambda messages: 1 / 0)
    assert agent.messages == []
    assert agent.save_messages("next").text == "re: next"


def test_a_clear_while_the_function_runs_skips_its_turn(echo, gate, background):
    agent = echo("c")
    call = background(agent.save_messages, lambda messages: gate.pass_() or "late")
    gate.wait_until_reached()
    agent.clear()
    gate.open()
    assert call.result().status == "skipped"
    assert agent.messages == []


def test_a_callback_that_was_taken_over_is_not_told_that_its_turn_was_skipped(echo, serving, gate):
    """Its successor will take the turn up."""

    class Asker(echo):
        def ask(self, payload):
            try:
                received.append(self.save_messages(appending("late")).status)
            except LeaseLost:
                received.append("lost")
                raise

    agent, received = Asker("c"), []
    agent.submit_messages("hold")
    gate.wait_until_reached()
    agent.queue("ask", 1)
    until(lambda: agent.submissions.count() == 2)
    Fiber.objects.filter(callback="ask").update(lease_token=uuid4())
    assert until(lambda: received) == ["lost"]


def test_waiting_in_a_transaction_is_refused_before_anything_is_recorded(echo):
    with transaction.atomic(), pytest.raises(WouldDeadlock, match="submit_messages"):
        echo("c").save_messages("hi")
    assert not echo("c").submissions.exists()


@pytest.mark.parametrize("wait", ["save_messages", "continue_last_turn", "wait_until_stable"])
def test_a_turn_cannot_wait_on_its_own_conversation(local, wait):
    class WaitsForItself(Agent):
        def on_chat_message(self, turn):
            getattr(WaitsForItself(self.name), wait)(*["again"] * (wait == "save_messages"))

    assert "submit_messages" in WaitsForItself("c").save_messages("hi").error
    assert WaitsForItself("c").submissions.count() == 1


def test_a_turn_can_wait_on_another_conversation(echo):
    class Delegating(Agent):
        async def on_chat_message(self, turn):
            return (await echo("other").asave_messages("inner")).text

    assert Delegating("c").save_messages("hi").text == "re: inner"


def test_turns_that_wait_for_each_other_are_told_so(serving):
    both = threading.Barrier(2)

    class Mutual(Agent):
        def on_chat_message(self, turn):
            if turn.messages[-1]["parts"][0]["text"] == "start":
                both.wait(20)
                Mutual({"a": "b", "b": "a"}[self.name]).save_messages("favour")
            return "done"

    results = [submission.wait() for submission in [Mutual(name).submit_messages("start") for name in "ab"]]
    assert any("waiting for each other" in (result.error or "") for result in results)


def test_stability_covers_a_turn_that_joins_the_queue_meanwhile(echo, gate, background):
    agent = echo("c")
    assert agent.wait_until_stable(timeout=0) is True
    agent.submit_messages("hold")
    assert agent.wait_until_stable(timeout=0.2) is False
    stable = background(agent.wait_until_stable)
    agent.submit_messages("second")
    gate.open()
    assert stable.result() is True
    assert texts(agent)[-1] == "re: second"


async def test_async_variants_do_the_same_and_blocking_calls_name_them(echo):
    agent = await echo.acreate("c")
    await agent.apersist_messages("context")
    submission = await agent.asubmit_messages("one")
    results = await asyncio.gather(submission.await_result(), agent.asave_messages(appending("two")))
    assert [result.text for result in results] == ["re: one", "re: two after 3"]
    assert await agent.await_until_stable()
    assert len(await agent.amessages()) == 5
    for call, async_variant in [
        (lambda: agent.save_messages("x"), "asave_messages"),
        (lambda: agent.submit_messages("x"), "asubmit_messages"),
        (lambda: agent.messages, "amessages"),
        (submission.wait, "await_result"),
    ]:
        with pytest.raises(SynchronousOnlyOperation, match=async_variant):
            call()


async def test_a_list_survives_a_caller_that_gives_up(echo, gate):
    agent = echo("c")
    caller = asyncio.ensure_future(agent.asave_messages("hold"))
    await asyncio.to_thread(gate.wait_until_reached)
    caller.cancel()
    gate.open()
    assert await agent.await_until_stable()
    assert (await agent.submissions.aget()).status == "completed"


def test_waiting_works_inside_a_test_cases_transaction(db, monkeypatch):
    monkeypatch.setattr(agents, "classes", {})

    class Wrapped(Agent):
        def on_start(self):
            self.persist_messages("started")

        def on_chat_message(self, turn):
            yield f"{len(self.messages)} stored"

    assert Wrapped("c").save_messages("hi").text == "2 stored"
    assert Wrapped("c").save_messages(appending("more")).text == "4 stored"


def test_history_that_is_passed_back_unchanged_does_not_widen_the_window(local):
    class Narrow(Agent):
        history_window = 0

        def on_chat_message(self, turn):
            return str(len(turn.messages))

    agent = Narrow("c")
    agent.persist_messages(["a", "b"])
    assert agent.save_messages([*agent.messages, "c"]).text == "1"


def someone_waits_for_a_lock():
    return connection.cursor().execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]


@pytest.mark.postgres  # SQLite has one writer at a time.
def test_a_locked_conversation_holds_up_no_other_turns_async_calls(serving, gate, background):

    class Stateful(Agent):
        async def on_chat_message(self, turn):
            if self.name == "locked":
                await gate.apass()
            await self.aset_state(1)

    Stateful("locked").submit_messages("hi")
    Stateful.create("free")
    gate.wait_until_reached()
    with transaction.atomic():
        Stateful("locked").persist_messages("held until the commit")
        gate.open()
        until(someone_waits_for_a_lock, "the first turn to reach the lock")
        free = background(lambda: Stateful("free").submit_messages("hi").wait(timeout=60))
        assert free.result().status == "completed"
    assert Stateful("locked").wait_until_stable()
