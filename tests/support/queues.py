"""Long queues, made quickly, and a count of the database's work that no clock enters into."""

from contextlib import contextmanager

from django.contrib.auth.models import AnonymousUser
from django.db import connection

from agents_app.models import Fiber, Submission, prepared
from agents_app.runtime.conversations import creating
from agents_app.runtime.process import db
from agents_app.runtime.turns import sends
from agents_app.wire.messages import new_id, user_message
from agents_app.wire.requests import ChatRequest


def queue_up(agent, count):
    """Gives the conversation that many waiting turns, and as many waiting callbacks."""
    pk, _ = creating.ensure(agent)
    turns = (
        Submission(conversation_id=pk, submission_id=str(n), request_id=str(n), messages=[user_message("Hi")])
        for n in range(count)
    )
    with db.atomic():
        prepared.insert(*turns)
        prepared.insert(*(Fiber(conversation_id=pk, kind="queue", lane="queue") for _ in range(count)))
    return agent


def backlog(kind, conversations, each=1, callback="note"):
    """Gives each conversation that many of "turn", "job" or (queue) "item", and notifies no runner."""

    def row(pk, name):
        if kind == "turn":
            names = {"submission_id": name, "request_id": name}
            return Submission(conversation_id=pk, messages=[user_message("Hi")], **names)
        where = {"kind": "job", "lane": name} if kind == "job" else {"kind": "queue", "lane": "queue"}
        return Fiber(conversation_id=pk, fiber_id=name, callback=callback, **where)

    rows = [row(conversation.pk, new_id()) for conversation in conversations for _ in range(each)]
    with db.atomic():
        prepared.insert(*rows)
    return rows


def send(agent, *, run_here=False):
    """A client's message. Even if it is claimed, nothing runs it."""
    request = ChatRequest.parse(new_id(), {"messages": [user_message("Hi")]}, max_bytes=1000)
    pk, _ = creating.ensure(agent)
    with db.atomic():
        return sends.accept(agent, pk, request, user=AnonymousUser(), before_cutting=list, run_here=run_here)


@contextmanager
def instructions():
    """Gives a list of one number: how many instructions SQLite has run on this thread's connection."""
    count = [0]

    def add():
        count[0] += 1

    connection.connection.set_progress_handler(add, 1)
    try:
        yield count
    finally:
        connection.connection.set_progress_handler(None, 1)
