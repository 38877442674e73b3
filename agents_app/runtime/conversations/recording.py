"""Inserts a new turn or fiber. Its key may be taken, by an earlier call or by one that runs at once."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.db import IntegrityError, connections

from agents_app.models import Fiber, Submission, prepared
from agents_app.models.base import alias
from agents_app.runtime.conversations import limits
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context
from agents_app.runtime.process import db, db_connections

Row = TypeVar("Row", Submission, Fiber)


def try_plainly(agent: AgentLike, model: type[Row], fields: dict[str, Any]) -> Row | None:
    """The usual case, in one statement: the conversation exists and has room, and the key is new."""
    if (run := context.current_run()) and run.lease:
        return None  # Its write must be fenced.
    connection, limit = connections[alias()], limits.most_open(model)
    # One statement needs no transaction. In the caller's, a savepoint keeps an error from spoiling it.
    with db.atomic() if connection.in_atomic_block else db_connections.preparing_if_frequent(connection):
        row = prepared.insert_under(
            "conversation_id", limits.conversation_with_room, agent._address, model, fields, limit=limit
        )
    if row:
        row.accepted = True
    return row


def insert_or_find(row: Row, find: Callable[[], Row | None]) -> Row:
    prepared.insert(row, ignore_conflicts=True)  # An error would spoil the caller's transaction.
    row.accepted = row.pk is not None
    if found := row if row.accepted else find():
        return found
    raise IntegrityError(f"The {row._meta.model_name} collided with another, which has since been deleted.")
