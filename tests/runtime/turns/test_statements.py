"""What a plain turn asks of the database, from a socket's frame to its last."""

import json
from collections import Counter

import pytest
from asgiref.testing import ApplicationCommunicator
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from agents_app import Agent
from agents_app.live import hub
from agents_app.live.routing import route_socket
from agents_app.runtime.process import event_loop, group_commit
from agents_app.testing import scripted_model
from tests.live.visitors import chat_frame, message
from tests.support.runner import on_runner_loop, texts


@pytest.fixture
def statements(monkeypatch):
    """The first word of each statement that any thread sends."""
    sent, execute, commit = [], CursorWrapper._execute, BaseDatabaseWrapper._commit

    def executing(self, sql, *arguments):
        if "pg_backend_pid" not in sql and not sql.startswith(("BEGIN", "PRAGMA")):
            is_chunks = "ON CONFLICT (submission_id" in sql
            sent.append("chunks" if is_chunks else sql.split()[0])
        return execute(self, sql, *arguments)

    monkeypatch.setattr(CursorWrapper, "_execute", executing)
    monkeypatch.setattr(BaseDatabaseWrapper, "_commit", lambda self: (sent.append("COMMIT"), commit(self)))
    return sent


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        (["Welcome."], {"SELECT": 6, "INSERT": 5, "UPDATE": 4, "COMMIT": 2}),
        ([], {"SELECT": 9, "INSERT": 6, "UPDATE": 4, "SAVEPOINT": 1, "RELEASE": 1, "COMMIT": 2}),
    ],
    ids=["later", "first"],
)
def test_the_statements_of_a_plain_turn(local, settings, statements, monkeypatch, earlier, expected):
    class Plain(Agent):
        def authorize(self, user, action):
            return True

    async def application(scope, receive, send):
        await route_socket(None, scope, receive, send)

    async def converse():
        async def until(check):
            while not check(json.loads((await socket.receive_output(30)).get("text", "{}"))):
                pass

        scope = {"type": "websocket", "path": "/agents/plain/c", "headers": [], "query_string": b""}
        socket = ApplicationCommunicator(application, scope)
        await socket.send_input({"type": "websocket.connect"})
        await until(lambda frame: frame.get("connect"))
        await group_commit.write(lambda: None)  # Its connection is set up once.
        statements.clear()
        request = chat_frame(*stored, message("Hello"))
        await socket.send_input({"type": "websocket.receive", "text": json.dumps(request)})
        await until(lambda frame: frame.get("done"))
        counts = Counter(statements)
        await socket.send_input({"type": "websocket.disconnect", "code": 1000})
        await socket.wait(30)
        return counts

    settings.AGENTS = {**settings.AGENTS, "POLL_SECONDS": 3600}
    # These run on timers. So does the poll of a hub that an earlier test has used.
    monkeypatch.setattr(hub, "_hub", event_loop.one_per_loop(hub._Hub))
    monkeypatch.setattr("agents_app.runtime.execution.heartbeat._by_model", list)
    monkeypatch.setattr("agents_app.runtime.execution.liveness._AdvisoryLocks.hold", lambda self: None)
    monkeypatch.setattr("agents_app.runtime.execution.liveness._holders", lambda own: [])
    if stored := [message(text, "assistant") for text in earlier]:
        Plain("c").persist_messages(stored)
    with scripted_model("Hi."):
        counts = on_runner_loop(converse)
    assert texts(Plain("c")) == [*earlier, "Hello", "Hi."]
    assert counts.pop("chunks") >= 1  # How many depends on when the chunks come.
    assert counts == expected
