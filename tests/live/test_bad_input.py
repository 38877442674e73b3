"""Whatever a client sends, it is told what was wrong and nothing is lost."""

import json
from types import SimpleNamespace

import pytest
from websockets.exceptions import InvalidStatus

from agents_app.live.consumer import BAD_ADDRESS, RECONNECT
from tests.live.visitors import chat_frame, fresh, message, roles
from tests.site.agents import ProbeChat

DEEP = json.loads("[" * 100 + "]" * 100)

BODIES = [
    (b"", "not JSON"),
    (b"{", "not JSON"),
    (b"[]", "JSON object"),
    (b"[" * 100_000, "nested"),
    ({}, "messages"),
    ({"messages": 7}, "message"),
    ({"messages": [None]}, "message"),
    ({"messages": [message("Hi", id=7)]}, "id"),
    ({"messages": [message("Hi", id="nul\0")]}, "NUL"),
    ({"messages": [message("Hi", id="x" * 256)]}, "255"),
    ({"messages": [message("Hi", role=["user"])]}, "role"),
    ({"messages": [message("Hi", parts="Hi")]}, "parts"),
    ({"messages": [message("Hi", parts=[{"type": "text"}])]}, "text"),
    ({"messages": [message("Hi", parts=[])]}, "empty"),
    ({"messages": [message("Hi", metadata=DEEP)]}, "nested"),
    ({"messages": [message("Hi", metadata=float("nan"))]}, "not JSON"),
    ({"messages": [message("Hi", id="same"), message("Ho", id="same")]}, "Two messages"),
    ({"messages": [message("Hi") for _ in range(101)]}, "at most 100"),
    ({"messages": [message("Hi")], "clientTools": [{"name": "no spaces"}]}, "client tool"),
]

FRAMES = [
    ("", "not JSON"),
    ("hello", "not JSON"),
    (b"\xff\xfe\xfd", "not JSON"),
    ("null", "JSON object"),
    ("[" * 100_000, "nested"),
    ({}, "type"),
    ({"type": ["rpc"]}, "type"),
    ({"type": "cf_agent_nonsense"}, "cf_agent_nonsense"),
    ({**chat_frame(message("Hi")), "id": None}, "id"),
    ({"type": "cf_agent_chat_request_cancel"}, "id"),
    ({"type": "cf_agent_chat_messages", "messages": {}}, "messages"),
    ({"type": "cf_agent_stream_resume_request", "probeId": [1]}, "probeId"),
    ({"type": "cf_agent_stream_resume_ack", "id": "nul\0"}, "NUL"),
    ({"type": "cf_agent_tool_approval", "toolCallId": "c", "approved": "yes"}, "approved"),
    ({"type": "cf_agent_tool_result", "toolCallId": {}}, "toolCallId"),
    ({"type": "cf_agent_tool_result", "toolCallId": "c", "output": DEEP}, "nested"),
    ({"type": "cf_agent_state"}, "rejected"),
    ({"type": "rpc", "method": "add"}, "id"),
    ({"type": "rpc", "id": "1", "method": "add", "args": {}}, "list"),
    ({"type": "rpc", "id": "1", "method": "add", "args": [1]}, "called wrongly"),
    ({"type": "widget_retry"}, "id"),
    ({"type": "widget_catch_up", "since": 0, "until": 10**30}, "versions"),
    ({"type": "widget_render", "id": "1"}, "text"),
    ({"type": "widget_render", "id": "1", "text": "x" * 200_001}, "200,000"),
]


@pytest.fixture
def agent():
    agent = ProbeChat(fresh())
    agent.persist_messages([message("kept"), message("kept too", "assistant")])
    return agent


def test_a_malformed_frame_is_explained_and_the_socket_lives(visit, agent):
    tab = visit(agent).tab()
    for frame, cause in FRAMES:
        tab.send(frame)
        assert cause in tab.until(lambda answer: "error" in answer)["error"], frame
    tab.turn("Hello")
    assert roles(agent.messages) == "uaua"


def test_a_malformed_chat_request_ends_with_its_cause(visit, agent):
    tab = visit(agent).tab()
    for body, cause in [*BODIES, ({"messages": [], "trigger": "guess"}, "trigger")]:
        text = body.decode() if isinstance(body, bytes) else json.dumps(body)
        tab.tell("use_chat_request", id="bad", init={"body": text})
        end = tab.end_of("bad")
        assert (end["error"], cause in end["body"]) == (True, True), (end, cause)
    tab.tell("use_chat_request", id="bare")
    assert "init.body" in tab.end_of("bare")["body"]
    assert tab.snapshot == agent.messages
    assert not agent.submissions.exists()


@pytest.mark.parametrize("route", ["chat", "submissions"])
def test_a_malformed_body_gets_a_400_with_its_cause(visit, agent, route):
    visitor = visit(agent)
    for body, cause in [*BODIES, (b"\xff\xfe\xfd", "not JSON")]:
        response = visitor.post(route, body)
        assert (response.status, cause in response.json["error"]) == (400, True), (response, cause)
    assert not agent.submissions.exists()


def test_malformed_ids_in_addresses_and_headers_get_a_400(visit, agent):
    visitor = visit(agent)
    assert visitor.get("submissions/%00").status == 400
    assert visitor.post("submissions/%00/cancel").status == 400
    assert visitor.get("get-messages?before=%00").status == 400
    assert visitor.post("submissions", {"messages": "Hi"}, {"Idempotency-Key": "k" * 256}).status == 400
    assert visitor.get("chat").status == 405


def test_a_request_over_the_limit_is_refused_by_name(visit, agent, other_web):
    visitor, large = visit(agent, on=other_web), message("x" * 100_000)
    assert visitor.post("chat", {"messages": [large]}).status == 413
    assert "100,000 bytes" in visitor.tab().turn(large)["body"]


@pytest.mark.parametrize(
    ("slug", "name", "cause"),
    [("probe-chta", "any", "Did you mean 'probe-chat'?"), ("probe-chat", "%00", "NUL")],
)
def test_a_bad_address_is_explained(visit, slug, name, cause):
    visitor = visit(SimpleNamespace(slug=slug, name=name))
    response, tab = visitor.get("get-messages"), visitor.dial()
    assert (response.status, tab.closed()) == (400, BAD_ADDRESS)
    assert cause in response.json["error"]
    assert cause in tab.frames[0]["error"]


def test_a_socket_to_some_other_path_is_turned_away(visit, agent):
    visitor = visit(agent)
    visitor.path = "/admin/"
    with pytest.raises(InvalidStatus, match="403"):
        visitor.dial()


def test_a_request_over_the_limit_is_not_parsed(visit, agent, other_web):
    tab = visit(agent, on=other_web).tab()
    tab.send(f'{{"id":"big","init":{"é" * 60_000},"type":"cf_agent_use_chat_request"}}')
    assert "100,000 bytes" in tab.end_of("big")["body"]


def test_a_request_with_too_many_values_is_not_parsed(visit, agent):
    visitor, unfinished = visit(agent), '{"messages":[' + "{}," * 500_001
    assert visitor.post("chat", unfinished.encode()).status == 413
    tab = visitor.tab()
    tab.tell("use_chat_request", id="many", init={"body": unfinished})
    assert "1,000,000 JSON values" in tab.end_of("many")["body"]
    tab.send(f'{{"type":"rpc","id":"call","args":{unfinished}')
    assert "1,000,000 JSON values" in tab.until(lambda frame: frame.get("id") == "call")["error"]
    many = message("", parts=[{"type": "data-many", "data": [0] * 100_000}])
    assert "100,000 JSON values" in tab.turn(many)["body"]


def test_frames_that_start_no_turn_are_limited_in_rate(visit, agent, start_web):
    web = start_web(MAX_FRAMES_PER_MINUTE=3)
    tab = visit(agent, on=web).tab()
    assert ["error" in tab.turn("tokens=1") for _ in range(4)] == [False] * 4
    assert [tab.call("add", 1, 1)[-1]["success"] for _ in range(4)] == [True, True, True, False]
    for _ in range(100):
        tab.tell("chat_request_cancel", id="none")
    assert tab.closed() == RECONNECT

    tab = visit(agent, on=web).tab()
    for text in ("word " * 2000, "word"):  # A long text counts as several frames.
        tab.send({"type": "widget_render", "id": "1", "text": text})
        answer = tab.until(lambda frame: frame["type"] == "widget_render")
    assert (answer["html"], "too fast" in answer["error"]) == (None, True)
    web.kill()
