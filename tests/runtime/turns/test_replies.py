"""What `on_chat_message` may return, and what becomes of it."""

import asyncio
import json
import threading

import pytest
from django.contrib.auth.models import Group
from pydantic_ai.models.test import TestModel

from agents_app import Agent
from agents_app.wire.messages import text_of
from tests.support.processes import until
from tests.support.runner import pass_the_stall_limit, stall, texts, wait_for_chunks


def plain(self, turn):
    return "one two"


async def coroutine(self, turn):
    return "one two"


def generator(self, turn):
    yield "one"
    yield " two" if not Group.objects.exists() else ""


async def async_generator(self, turn):
    yield "one"
    yield " two" if not await Group.objects.aexists() else ""


def chunks(self, turn):
    return [
        {"type": "start", "messageId": "ignored"},
        {"type": "text-start", "id": "t"},
        {"type": "text-delta", "id": "t", "delta": "one two"},
    ]


@pytest.mark.parametrize("handler", [plain, coroutine, generator, async_generator, chunks])
def test_each_kind_of_handler_makes_one_reply_under_one_id(local, handler):
    agent = type("Kind", (Agent,), {"on_chat_message": handler})("c")
    submission = agent.submit_messages("hi")
    result = submission.wait()
    assert (result.status, result.text, result.error) == ("completed", "one two", None)
    assert agent.messages[-1] == result.message
    streamed = [json.loads(body) for body in submission.chunk_bodies()]
    assert streamed[0] == {"type": "start", "messageId": result.message["id"]}
    assert streamed[-1]["type"] == "finish"


def test_none_keeps_the_input_and_makes_no_reply(local):
    class Silent(Agent):
        def on_chat_message(self, turn): ...

    result = Silent("c").save_messages("hi")
    assert (result.status, result.message, result.text) == ("completed", None, "")
    assert texts(Silent("c")) == ["hi"]


def test_overrides_can_hand_over_to_the_default(local):
    class Sync(Agent):
        def on_chat_message(self, turn):
            return super().on_chat_message(turn)

    class Awaiting(Agent):
        async def on_chat_message(self, turn):
            return await super().on_chat_message(turn)

    class Wrapping(Agent):
        async def on_chat_message(self, turn):
            async for chunk in super().on_chat_message(turn):
                yield chunk

    for agent_class in (Sync, Awaiting, Wrapping):
        assert agent_class("c").save_messages("hi").text == "success (no tool calls)"


def test_an_error_keeps_the_input_and_the_partial_reply_and_the_next_turn_runs(echo):
    agent = echo("c")
    failing, following = agent.submit_messages("fail"), agent.submit_messages("next")
    assert following.wait().text == "re: next"
    result = failing.wait()
    assert (result.status, result.error, result.text) == ("error", "ValueError: a secret cause", "re: ")
    assert texts(agent) == ["fail", "re: ", "next", "re: next"]
    failing.refresh_from_db()
    assert "raise ValueError" in failing.traceback
    assert "secret" not in failing.public_error


@pytest.mark.parametrize("error", [StopIteration, SystemExit, TimeoutError, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [False, True])
def test_unusual_exceptions_fail_only_their_turn(local, error, is_async):
    def handler(self, turn):
        raise error

    async def async_handler(self, turn):
        raise error

    agent = type("Odd", (Agent,), {"on_chat_message": async_handler if is_async else handler})("c")
    submission = agent.submit_messages("hi")
    assert submission.wait().status == "error"
    assert agent.submissions.get().attempts == 1


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (7, "not int"),
        ({"type": "text-delta", "id": "never-started", "delta": "x"}, "out of order"),
        ({"type": "sparkle"}, "not a type of chunk"),
        ({"type": "data-x", "data": object()}, "not JSON serializable"),
    ],
)
def test_a_chunk_that_would_break_clients_fails_the_turn_and_is_not_sent(local, item, cause):
    class Careless(Agent):
        def on_chat_message(self, turn):
            return ["fine", item]

    result = Careless("c").save_messages("hi")
    assert (result.status, result.text) == ("error", "fine")
    assert cause in result.error


def test_a_sync_handler_does_not_block_other_conversations(serving):
    both = threading.Barrier(2)

    class Blocking(Agent):
        def on_chat_message(self, turn):
            both.wait(20)
            return "met"

    submissions = [Blocking(name).submit_messages("hi") for name in "ab"]
    assert [submission.wait().text for submission in submissions] == ["met", "met"]


def test_continuing_extends_the_last_reply_under_its_id(local):
    class Counter(Agent):
        def on_chat_message(self, turn):
            return f"more after {text_of(turn.messages[-1])}" if turn.continuation else "first"

    agent = Counter("c")
    assert agent.continue_last_turn().status == "skipped"
    first = agent.save_messages("hi")
    second = agent.continue_last_turn()
    assert (second.continuation, second.message["id"]) == (True, first.message["id"])
    assert texts(agent) == ["hi", "first\n\nmore after first"]
    assert agent.submissions.get(request_id=first.request_id).wait().text == "first"


def test_a_stalled_stream_is_continued_without_a_seam(serving):
    class Stalling(Agent):
        async def on_chat_message(self, turn):
            yield "ld" if turn.continuation else "Hello wor"
            if not turn.continuation:
                await asyncio.Event().wait()

    wait_for_chunks(submission := Stalling("c").submit_messages("hi"))
    stall(submission)
    until(lambda: Stalling("c").inspect_submission(submission.submission_id).status == "completed")
    assert texts(Stalling("c")) == ["hi", "Hello world"]


def test_a_handler_that_never_returns_is_tried_again(serving, gate):
    class Hanging(Agent):
        async def on_chat_message(self, turn):
            if (await self.submissions.aget()).claims == 1:
                await gate.apass()
            return "At last."

    submission = Hanging("c").submit_messages("hi")
    gate.wait_until_reached()
    pass_the_stall_limit()
    assert submission.wait(timeout=20).text == "At last."


def test_the_model_may_be_a_property_that_uses_the_orm(local):
    class Choosy(Agent):
        @property
        def model(self):
            return TestModel(custom_output_text=self.state)

    Choosy("c").set_state("chosen")
    assert Choosy("c").save_messages("hi").text == "chosen"


def test_waiting_for_another_conversation_is_no_stall(serving, gate):
    class Slow(Agent):
        async def on_chat_message(self, turn):
            await gate.apass()
            return "slow"

    class Asking(Agent):
        def on_chat_message(self, turn):
            yield Slow("c").save_messages("hi").text

    submission = Asking("c").submit_messages("hi")
    until(Asking("c").submissions.exclude(waits_for=None).exists, "it to wait")
    pass_the_stall_limit()
    gate.open()
    assert submission.wait().text == "slow"
    assert (Asking("c").submissions.get().attempts, Slow("c").submissions.count()) == (1, 1)
