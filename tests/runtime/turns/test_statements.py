"""What a plain turn asks of the database, from a socket's frame to its last."""

from collections import Counter

import pytest
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from agents_app import Agent
from agents_app.live import hub
from agents_app.runtime.process import event_loop, group_commit
from agents_app.testing import scripted_model
from tests.live.visitors import chat_frame, message
from tests.support.runner import on_runner_loop, texts
from tests.support.sockets import greeted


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

    async def converse():
        async with greeted("/agents/plain/c") as socket:
            await group_commit.write(lambda: None)  # Its connection is set up once.
            statements.clear()
            await socket.send(chat_frame(*stored, message("Hello")))
            await socket.until("done")
            return Counter(statements)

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
