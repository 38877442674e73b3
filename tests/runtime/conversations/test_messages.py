import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from agents_app import Agent, user_message
from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation, Fiber, Message
from tests.support.runner import texts

AWKWARD = "nul \0, lone \ud83d, emoji 👋, line\r\nend \u2028"


def message(id, text, role="user", **extra):
    return {"id": id, "role": role, "parts": [{"type": "text", "text": text}], **extra}


def test_a_message_is_kept_exactly(echo):
    odd = {"z": 1.0, **message("m", AWKWARD, metadata={"b": 1, "a": None}), "future": [{}]}
    echo("c").persist_messages(odd)
    assert repr(echo("c").messages) == repr([odd])


def test_a_string_a_message_or_a_list_will_do_and_ids_are_made_up(echo):
    agent, bare = echo("c"), {"role": "user", "parts": [{"type": "text", "text": "two"}]}
    agent.persist_messages("one")
    agent.persist_messages(bare)
    agent.persist_messages(["three", bare])
    assert texts(agent) == ["one", "two", "three", "two"]
    assert len({message["id"] for message in agent.messages}) == 4
    assert "id" not in bare


def test_persisting_upserts_by_id_and_starts_nothing(echo):
    class Listening(echo):
        def on_chat_response(self, result): ...

    agent = Listening("c")
    agent.persist_messages([message("a", "1"), message("b", "2"), message("c", "3")])
    agent.persist_messages([message("d", "4"), message("b", "two")])
    assert texts(agent) == ["1", "two", "3", "4"]
    assert not agent.submissions.exists()
    assert not Fiber.objects.exists()


def test_unchanged_messages_are_not_rewritten(echo):
    agent = echo("c")
    agent.persist_messages([message(str(n), "same") for n in range(1200)])
    stored = agent.messages
    with CaptureQueriesContext(connection) as queries:
        agent.persist_messages(stored)
    assert {query["sql"].split()[0] for query in queries}.isdisjoint({"INSERT", "UPDATE"})


def test_persisting_does_not_wait_for_the_running_turn(echo, serving, gate):
    agent = echo("c")
    submission = agent.submit_messages("hold")
    gate.wait_until_reached()
    agent.persist_messages("context")
    gate.open()
    submission.wait()
    assert texts(agent) == ["hold", "context", "re: hold"]


def test_persisting_rolls_back_with_the_caller(echo):
    with transaction.atomic():
        echo("c").persist_messages("never")
        transaction.set_rollback(True)
    assert not Conversation.objects.exists()


def test_any_text_survives_a_turn_and_an_error(echo, caplog):
    caplog.set_level("CRITICAL", "agents_app")  # xdist cannot pass a log with a lone surrogate on.

    class Failing(Agent):
        def on_chat_message(self, turn):
            raise ValueError(AWKWARD)

    assert echo("c").save_messages(AWKWARD).text == f"re: {AWKWARD}"
    assert texts(echo("c")) == [AWKWARD, f"re: {AWKWARD}"]
    assert "emoji 👋" in Failing("c").save_messages("hi").error


def test_the_oldest_messages_are_dropped_past_the_limit(echo):
    echo.max_persisted_messages = 3
    for text in "abc":
        echo("c").save_messages(text)
    assert texts(echo("c")) == ["re: b", "c", "re: c"]


def test_data_parts_are_replaced_by_id_and_transient_ones_are_only_streamed(local):
    class Progress(Agent):
        def on_chat_message(self, turn):
            yield {"type": "data-progress", "id": "p", "data": 1}
            yield {"type": "data-toast", "data": "hi", "transient": True}
            yield {"type": "data-progress", "id": "p", "data": 2}

    submission = Progress("c").submit_messages("go")
    assert submission.wait().message["parts"] == [{"type": "data-progress", "id": "p", "data": 2}]
    assert any("data-toast" in body for body in submission.chunk_bodies())


@pytest.mark.parametrize(
    ("window", "expected"),
    [(None, "a A b B c d"), (5, "b B c d"), (4, "b B c d"), (3, "c d"), (1, "c d"), (0, "c d")],
)
def test_the_window_limits_the_prompt_but_never_the_input_or_the_history(local, window, expected):
    class Windowed(Agent):
        history_window = window

        def on_chat_message(self, turn):
            return " ".join(m["parts"][0]["text"] for m in turn.messages)

    agent = Windowed("c")
    agent.persist_messages([message(t, t, "user" if t.islower() else "assistant") for t in "aAbB"])
    assert agent.save_messages(["c", "d"]).text == expected
    assert len(agent.messages) == 7


def test_an_internal_message_reaches_the_handler(echo):
    assert echo("c").save_messages(user_message("psst", internal=True)).text == "re: psst"


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([], "no messages"),
        (" \n", "empty"),
        (lambda messages: messages, "save_messages"),
        (42, "not int"),
        (b"bytes", "not bytes"),
        ({"role": "user", "content": "hi"}, "list of parts"),
        ({"role": "robot", "parts": []}, "role"),
        ({"role": "user", "parts": [{"type": "text"}]}, "'text'"),
        ({"role": "user", "parts": ["hi"]}, "object with a type"),
        (message("x" * 256, "hi"), "255"),
        (message("a\0", "hi"), "NUL"),
        ([message("a", "1"), message("a", "2")], "Two messages"),
        (message("a", "hi", metadata={"n": float("nan")}), "not JSON"),
        (message("a", "hi", metadata={1, 2}), "not JSON"),
        (message("a", "hi", metadata=nested(70)), "nested"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(echo, bad, cause):
    with pytest.raises(InvalidInput, match=cause):
        echo("c").submit_messages(bad)
    assert not Conversation.objects.exists()


def test_a_message_that_the_server_replaces_is_no_longer_the_clients(echo):
    echo("c").save_messages(message("order-7", "claimed early"), source="client")
    echo("c").persist_messages(message("order-7", "Order 7 was refused."))
    assert not Message.objects.filter(typed=True).exists()
