"""A stalled stream is recovered as a crash is, and needs no process to be killed."""

import asyncio

import pytest
from django.db import connection
from django.utils import timezone

from agents_app import Agent, tool
from agents_app.models import Message, Submission, ToolCall
from agents_app.testing import scripted_model, tool_call
from tests.runtime.tools.conftest import Script
from tests.support.processes import until
from tests.support.runner import stall, texts


@pytest.fixture
def stalling(serving, settings):
    settings.AGENTS = {**settings.AGENTS, "STALL_SECONDS": 0.7}

    class Stalling(Agent):
        recoveries, calls = [], []

        async def on_chat_message(self, turn):
            self.calls.append(turn)
            if len(self.calls) > 1:
                yield "part "
            if len(self.calls) < 3:
                await asyncio.Event().wait()

        def on_chat_recovery(self, ctx):
            self.recoveries.append(ctx)
            return self.name != "declines" or ctx.kind == "retry"

    return Stalling


def test_the_agent_is_told_of_each_recovery(stalling):
    result = stalling("c").save_messages("hi")
    assert (result.status, result.text) == ("completed", "part part ")
    assert [(r.request_id, r.attempt, r.kind, r.partial_text) for r in stalling.recoveries] == [
        (result.request_id, 1, "retry", ""),
        (result.request_id, 2, "continue", "part "),
    ]


def test_declining_aborts_the_turn_with_its_partial_reply_and_no_further_call(stalling):
    result = stalling("declines").save_messages("hi")
    assert (result.status, result.text, len(stalling.calls)) == ("aborted", "part ", 2)


def test_a_turn_that_always_says_a_little_and_stalls_ends_once(serving, settings, monkeypatch):
    settings.AGENTS = {**settings.AGENTS, "STALL_SECONDS": 0.02, "POLL_SECONDS": 0.02}
    monkeypatch.setattr("agents_app.runtime.turns.attempt.backoff", lambda attempt: 0)
    outcomes = []

    class Stuttering(Agent):
        async def on_chat_message(self, turn):
            yield "a"
            await asyncio.Event().wait()

        def on_chat_response(self, result):
            outcomes.append(result)

    result = Stuttering("c").save_messages("hi")
    until(lambda: not Stuttering("c").fibers.open().exists())
    assert (result.status, result.text, outcomes) == ("error", "a" * 25, [result])


@pytest.mark.parametrize("hook", ["get_instructions", "get_tools"])
def test_a_hook_of_the_default_reply_that_hangs_stalls_its_turn(serving, gate, monkeypatch, hook):
    async def hang(self, turn):
        await gate.apass()
        return getattr(Agent, hook)(self, turn)

    monkeypatch.setattr("agents_app.runtime.turns.attempt.backoff", lambda attempt: 0)
    turn = type("Hanging", (Agent,), {"model": "test", hook: hang})("c").submit_messages("Hi")
    gate.wait_until_reached()
    stall(turn)
    gate.open()
    assert turn.wait().status == "completed"


def test_a_call_is_taken_up_though_the_handler_held_back_all_of_its_chunks(serving, gate, monkeypatch):
    class Moderated(Agent):
        refunds = []

        @tool
        def refund(self):
            self.refunds.append(1)

        async def on_chat_message(self, turn):
            chunks = [chunk async for chunk in super().on_chat_message(turn)]
            await gate.apass()
            for chunk in chunks:
                yield chunk

    monkeypatch.setattr("agents_app.runtime.turns.attempt.backoff", lambda attempt: 0)
    with scripted_model(tool_call("refund"), "Done."):
        turn = Moderated("c").submit_messages("Hi")
        gate.wait_until_reached()
        stall(turn)
        gate.open()
        assert turn.wait().text == "Done."
    kinds = [part["type"] for part in Moderated("c").messages[-1]["parts"] if part["type"] != "step-start"]
    assert (kinds, Moderated.refunds) == (["tool-refund", "text"], [1])


def corrupt(row, column):
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {row._meta.db_table} SET {column} = %s WHERE id = %s", ["{oops", row.pk])


@pytest.mark.parametrize("column", ["messages", "metadata"])
def test_corrupt_turns_fail_visibly_and_stop_no_other(echo, request, settings, column):
    settings.AGENTS = {**settings.AGENTS, "CONCURRENCY": 2}
    for name in "abcd":
        corrupt(echo(name).submit_messages("poison"), column)
        echo(name).submit_messages("next")
    request.getfixturevalue("serving")
    until(lambda: not Submission.objects.open().exists())
    assert texts(echo("d")) == ["next", "re: next"]
    assert Submission.objects.filter(status="error", error__contains="JSONDecodeError").count() == 4


def test_a_corrupt_history_fails_its_turns_until_it_is_cleared(echo):
    echo("c").persist_messages("hi")
    corrupt(Message.objects.get(), "data")
    assert "JSONDecodeError" in echo("c").save_messages("one").error
    echo("c").clear()
    assert echo("c").save_messages("two").text == "re: two"


def test_a_corrupt_pending_call_expires_and_holds_up_no_schedule(serving):
    class Asker(Agent):
        model = Script().model

        @tool(needs_approval=True)
        def ask(self): ...

        def note(self, payload): ...

    Asker("c").save_messages("ask {}")
    corrupt(ToolCall.objects.get(), "arguments")
    ToolCall.objects.update(expires_at=timezone.now())
    Asker("d").schedule(0, "note")
    until(Asker("d").fibers.filter(status="completed").exists)
    assert Asker("c").wait_until_stable(timeout=30)
