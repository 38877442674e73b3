"""The conversation's row lock, which every change that clients can see is made under."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import models

from agents_app.models import Conversation, prepared
from agents_app.runtime.conversations import creating
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import bus, context
from agents_app.runtime.process import db, outages


@contextmanager
def lock_conversation(pk: int) -> Iterator[Conversation]:
    """Lock the conversation, within a transaction. If the block bumps its version, watchers are told.

    The runtime takes this lock before a submission's or a fiber's. A site's own transaction may take them in
    the other order, which is why cancels use `db.retry_on_lock_timeout`.
    """
    if not (rows := _lock(pk)):
        raise Conversation.DoesNotExist("The conversation has been deleted.")
    conversation = rows[0]
    context.fence()
    before = conversation.version
    yield conversation
    if conversation.version != before:
        conversation.save_versions()
        db.after_commit(lambda: bus.publish(conversation.address, bus.Changed(conversation.version)))


@prepared.select
def _lock(pk: int) -> models.QuerySet[Conversation]:
    return Conversation.objects.locked().filter(pk=pk).defer("created_at", "updated_at")


def lock_free_conversations(pks: list[int]) -> dict[int, Conversation]:
    """Lock those that nobody else has locked, for changes that clients do not see."""
    return {conversation.pk: conversation for conversation in _lock_free(list(set(pks)))}


@prepared.select
def _lock_free(pks: list[int]) -> models.QuerySet[Conversation]:
    return Conversation.objects.locked(skip_locked=True).filter(pk__in=pks).only("agent", "name")


@contextmanager
def change_conversation(agent: AgentLike) -> Iterator[Conversation]:
    """As `lock_conversation`, for a write by the site's code. Creates the conversation if need be."""
    with db.atomic():
        # Unlike a turn or a fiber, a request must time out.
        if (run := context.current_run()) and run.kind == "request":
            db.release_locks_if_frozen(lock_timeout=f"{outages.REQUEST_SECONDS}s")
        with lock_conversation(creating.ensure(agent)[0]) as conversation:
            yield conversation
