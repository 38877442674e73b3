"""A turn runs in its sender's language, and the sender is refused in it."""

import json

import pytest
from asgiref.testing import ApplicationCommunicator
from django.utils import translation
from django.utils.translation import trans_real

from agents_app import Agent, tool
from agents_app.inbound.language import language_of
from agents_app.live.routing import route_socket
from agents_app.models import ToolCall
from agents_app.testing import scripted_model, send_as, tool_call
from tests.live.visitors import chat_frame, message
from tests.support.runner import on_runner_loop


@pytest.mark.parametrize(
    ("query", "header", "expected"),
    [
        ("", "de-AT,en;q=0.5", "de"),
        ("fr", "de", "fr"),
        ("nonsense", "de", "de"),
        ("en", "de", ""),
        ("", "", ""),
    ],
)
def test_the_pages_language_comes_before_the_browsers(rf, query, header, expected):
    assert language_of(rf.get("/", {"language": query}, headers={"Accept-Language": header})) == expected


def test_tools_run_in_it_even_after_an_approval(local):
    class Polyglot(Agent):
        def authorize(self, user, action):
            return True

        @tool
        async def on_the_loop(self):
            return translation.get_language()

        @tool(needs_approval=True)
        def on_a_thread(self):
            return translation.get_language()

    agent = Polyglot("c")
    with scripted_model(
        [tool_call("on_the_loop"), tool_call("on_a_thread")], "Done.", tool_call("on_the_loop"), "Done."
    ):
        with translation.override("de"):
            sent = send_as(None, agent, "Hallo")
        sent.wait()
        agent.answer_approval(agent.approvals.get().call_id, True, user=None)
        agent.wait_until_stable()
        agent.save_messages("From the server")
    assert [call.output for call in ToolCall.objects.order_by("pk")] == ["de", "de", "en-us"]


def test_a_sockets_reasons_are_translated(local, settings, monkeypatch):
    class Curt(Agent):
        def authorize(self, user, action):
            return action != "clear"

        def on_chat_message(self, turn):
            raise ValueError("a secret cause")

    german = {
        "The reply could not be completed.": "Fehlgeschlagen.",
        "You are sending too fast: the limit is {limit} a minute. Wait a moment.": "Nur {limit} pro Minute.",
        "You may not clear here.": "Verboten.",
    }
    monkeypatch.setattr(trans_real.translation("de"), "_catalog", german)
    monkeypatch.setattr("agents_app.runtime.conversations.limits.this_minute", lambda: 1)
    settings.AGENTS = {**settings.AGENTS, "MAX_SENDS_PER_MINUTE": 1}

    async def application(scope, receive, send):
        await route_socket(None, scope, receive, send)

    async def converse():
        headers = [(b"accept-language", b"de-DE")]
        scope = {"type": "websocket", "path": "/agents/curt/c", "headers": headers, "query_string": b""}
        socket, reasons = ApplicationCommunicator(application, scope), []
        await socket.send_input({"type": "websocket.connect"})
        for frame in (chat_frame(message("1")), chat_frame(message("2")), {"type": "cf_agent_chat_clear"}):
            await socket.send_input({"type": "websocket.receive", "text": json.dumps(frame)})
            while not (answer := json.loads((await socket.receive_output(30)).get("text", "{}"))).get(
                "error"
            ):
                pass
            reasons.append(answer.get("body", answer["error"]))
        await socket.send_input({"type": "websocket.disconnect", "code": 1000})
        await socket.wait(30)
        return reasons

    assert on_runner_loop(converse) == ["Fehlgeschlagen.", "Nur 1 pro Minute.", "Verboten."]
