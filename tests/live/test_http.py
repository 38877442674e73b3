"""The JSON routes, server-sent events and `on_request`, on a site that has `ATOMIC_REQUESTS` on."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_app.models import Conversation
from tests.live.visitors import fresh, message, roles, tokens
from tests.site.agents import AsyncHooked, Hooked, ProbeChat, ProbeChatDrop
from tests.support.processes import until


@pytest.fixture
def agent():
    return ProbeChat(fresh())


def ended(visitor, submitted):
    route = f"submissions/{submitted.json['submission_id']}"
    until(lambda: visitor.get(route).json["status"] not in ("pending", "running"))
    return visitor.get(route).json


def events(text):
    lines = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    assert lines.pop() == "[DONE]"
    return [json.loads(line) for line in lines]


def test_a_submission_is_accepted_and_its_reply_can_be_fetched(visit, agent):
    visitor = visit(agent)
    submitted = visitor.post("submissions", {"messages": "tokens=3"})
    assert (submitted.status, submitted.json["accepted"]) == (202, True)
    result = ended(visitor, submitted)
    assert (result["status"], tokens(result["text"])) == ("completed", [0, 1, 2])
    assert result["message"] == agent.messages[-1]

    agent.clear()
    assert ended(visitor, submitted)["message"] is None


def test_of_simultaneous_requests_with_one_key_exactly_one_is_accepted(visit, agent, web, other_web):
    def submit(on):
        return visit(agent, on=on).post("submissions", {"messages": "Hello"}, {"Idempotency-Key": "order-1"})

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(submit, [web, other_web] * 4))

    assert sorted(response.status for response in responses) == [200] * 7 + [202]
    assert len({response.json["submission_id"] for response in responses}) == 1
    ended(visit(agent), responses[0])
    assert roles(agent.messages) == "ua"


def test_a_cancel_keeps_the_partial_reply(visit, agent, gate):
    visitor = visit(agent)
    tab = visitor.tab()
    submitted = visitor.post("submissions", {"messages": gate.prompt()})
    tab.reach(3)
    assert visitor.post(f"submissions/{submitted.json['submission_id']}/cancel").json["status"] == "aborted"
    assert tokens(ended(visitor, submitted)["text"]) == [0, 1, 2]
    assert visitor.post("submissions/unknown/cancel").status == 404


def test_a_failure_is_reported_without_its_cause(visit, agent):
    visitor = visit(agent)
    result = ended(visitor, visitor.post("submissions", {"messages": "fail=handler"}))
    assert (result["status"], result["error"]) == ("error", "The reply could not be completed.")


@pytest.mark.parametrize("route", ["submissions", "chat"])
def test_a_dropped_send_gets_a_409(visit, gate, route):
    visitor = visit(ProbeChatDrop(fresh()))
    visitor.post("submissions", {"messages": gate.prompt()})
    assert visitor.post(route, {"messages": [message("Too soon")]}).status == 409


def test_an_event_stream_waits_its_turn_and_carries_only_its_own_reply(visit, agent, gate):
    visitor = visit(agent)
    visitor.post("submissions", {"messages": gate.prompt()})
    stream = visitor.begin("POST", "chat", {"messages": [message("tokens=2")]})
    gate.open()
    chunks = events(stream.read().decode())
    assert stream.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert tokens("".join(chunk.get("delta", "") for chunk in chunks)) == [0, 1]
    assert chunks[0]["messageId"] == agent.messages[3]["id"]


def test_hanging_up_on_an_event_stream_does_not_stop_the_turn(visit, agent, gate):
    visitor = visit(agent)
    visitor.begin("POST", "chat", {"messages": [message(gate.prompt())]}).readline()
    visitor.leave()
    gate.open()
    until(lambda: agent.submissions.get().status == "completed")
    assert visitor.get("chat/any/stream").status == 204


def test_a_repeated_key_does_not_replay_a_reply_that_was_cleared(visit, agent):
    def chat():
        body = {"messages": [message("Hello")]}
        return events(visit(agent).post("chat", body, {"Idempotency-Key": "once"}).text)

    assert chat() == chat() != []
    agent.clear()
    assert chat() == []


@pytest.mark.parametrize("agent_class", [Hooked, AsyncHooked])
def test_on_request_needs_no_csrf_token_and_can_wait_for_a_turn(visit, new_user, agent_class):
    agent = agent_class(fresh())
    visitor = visit(agent, new_user())
    response = visitor.post("hooks/shop", b"Shipped", {"X-Secret": "open sesame", "X-CSRFToken": None})
    assert response.json == {"text": "from webhook", "path": f"{visitor.path}/hooks/shop"}
    assert roles(agent.messages) == "ua"


def test_a_request_that_on_request_refuses_creates_no_row(visit):
    agent = Hooked(fresh())
    assert visit(agent).post("", b"Shipped").status == 401
    assert not Conversation.objects.filter(name=agent.name).exists()
