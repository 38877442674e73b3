"""Valid frames and bodies, each damaged in one place. None may meet a bug, or cost the socket."""

import json

from hypothesis import given
from hypothesis import strategies as st

from agents_app.live.actions import FAILED
from tests.live.visitors import fresh, message
from tests.site.agents import ProbeChat
from tests.support.generated import damaged, quick

PARTS = [
    {"type": "text", "text": "tokens=1"},
    {"type": "file", "mediaType": "text/plain", "url": "data:text/plain;base64,aGk=", "filename": "a"},
    {"type": "data-x", "data": 1},
]
BODY = {
    "messages": [message("old", "assistant"), {"id": "m", "role": "user", "parts": PARTS, "metadata": {}}],
    "trigger": "submit-message",
    "clientTools": [{"name": "f", "description": "d", "parameters": {}}],
}
FRAMES = [
    {"type": "cf_agent_use_chat_request", "id": "r", "init": {"body": json.dumps(BODY)}},
    {"type": "cf_agent_chat_request_cancel", "id": "r"},
    {"type": "cf_agent_chat_messages", "messages": BODY["messages"]},
    {"type": "cf_agent_stream_resume_request", "probeId": "p"},
    {"type": "cf_agent_stream_resume_ack", "id": "r"},
    {"type": "cf_agent_tool_approval", "toolCallId": "c", "approved": True, "autoContinue": True},
    {
        "type": "cf_agent_tool_result",
        "toolCallId": "c",
        "output": 1,
        "state": "output-error",
        "errorText": "",
    },
    {"type": "cf_agent_state", "state": {"count": 1}},
    {"type": "rpc", "id": "r", "method": "countTo", "args": []},
    {"type": "widget_render", "id": "r", "text": "*a*"},
]
bodies = damaged(BODY).map(lambda body: json.dumps(body).replace('"id": "m"', f'"id": "{fresh()}"'))
chat_frames = bodies.map(lambda body: {**FRAMES[0], "id": fresh(), "init": {"body": body}})


def test_no_frame_meets_a_bug_or_costs_the_socket(visit):
    @quick(20)
    @given(st.lists(st.sampled_from(FRAMES).flatmap(damaged) | chat_frames, min_size=10, max_size=10))
    def check(frames):
        tab = visit(ProbeChat(fresh())).tab()
        for frame in frames:
            tab.send(json.dumps(frame))
        assert tab.call("add", 1, 2)[0]["result"] == 3
        assert FAILED not in json.dumps(tab.frames)

    check()
    assert "error" not in visit(ProbeChat(fresh())).tab().turn("tokens=1")


def test_no_body_gets_a_server_error(visit):
    @quick(80)
    @given(st.sampled_from(["chat", "submissions"]), bodies)
    def check(route, body):
        assert visit(ProbeChat(fresh())).post(route, body.encode()).status in (200, 202, 400, 409)

    check()
