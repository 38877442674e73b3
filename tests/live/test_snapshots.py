"""Who is sent the transcript when a turn begins and ends in the process that they are connected to."""

import pytest

from tests.live.visitors import chat_frame, fresh, message, texts
from tests.site.agents import ProbeChat


@pytest.fixture(scope="module")
def own_web(start_web):
    # A poll that comes between a commit and its event reads the database, and so sends a spare snapshot.
    web = start_web(LIVE_TURNS_IN_WEB=True, POLL_SECONDS=3600)
    yield web
    web.kill()


@pytest.fixture
def agent():
    agent = ProbeChat(fresh())
    agent.persist_messages([message("Hello"), message("Welcome.", "assistant")])
    return agent


def test_a_sender_that_has_the_history_is_not_sent_it_again(visit, agent, own_web):
    tab = visit(agent, on=own_web).tab()
    assert "outcome" not in (end := tab.turn(*tab.greeting, asked := message("tokens=3")))
    assert (end["messageIds"], tab.tokens, tab.chunks[-1]["type"]) == ([asked["id"]], [0, 1, 2], "finish")
    tab.probe()
    assert len(tab.of_type("chat_messages")) == 1


@pytest.mark.parametrize("held", [[], [message("Made up.", "assistant")]], ids=["nothing", "its own"])
def test_a_sender_that_has_another_history_is_put_right(visit, agent, own_web, held):
    tab = visit(agent, on=own_web).tab()
    tab.turn(*held, "tokens=3")
    assert texts(tab.snapshot)[:3] == ["Hello", "Welcome.", "tokens=3"]


def test_another_tab_is_sent_the_message_and_the_reply(visit, agent, own_web):
    sender, other = visit(agent, on=own_web).tab(), visit(agent, on=own_web).tab()
    other.end_of(sender.ask(*sender.greeting, "tokens=3"))
    assert other.snapshot == agent.messages


def test_a_sender_that_repeats_its_request_is_sent_the_reply(visit, agent, own_web, gate):
    tab = visit(agent, on=own_web).tab()
    tab.send(frame := chat_frame(message(gate.prompt(tokens=3, hold=1))))
    tab.reach(1)
    tab.send(frame)
    tab.probe()
    gate.open()
    tab.end_of(frame["id"])
    assert tab.snapshot == agent.messages


def test_a_repeat_that_is_refused_does_not_end_the_reply_that_is_streaming(visit, agent, own_web, gate):
    tab = visit(agent, on=own_web).tab()
    tab.send(frame := chat_frame(message(gate.prompt(tokens=3, hold=1))))
    tab.reach(1)
    tab.send({**frame, "init": {"body": "garbled"}})
    tab.probe()
    gate.open()
    assert "outcome" not in tab.end_of(frame["id"])
    assert [frame["done"] for frame in tab.of_type("use_chat_response")].count(True) == 1
    assert "not JSON" in tab.of_type("error")[0]["error"]
