"""The chat's Try again button. Unlike regenerating, it deletes no later message and repeats no tool call."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.utils.translation import gettext_lazy as _

from agents_app.exceptions import Conflict
from agents_app.models import Message, Status
from agents_app.runtime.conversations import limits
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.process import dispatch
from agents_app.runtime.turns import submitting
from agents_app.wire.messages import is_tool
from agents_app.wire.text import Json


def may_retry(outcome: Json, user: Any) -> bool:
    """Only its sender may, because the turn runs as that user."""
    return bool("retry" in outcome and outcome["retry"]["user"] == str(getattr(user, "pk", None)))


def retry(conversation_pk: int, message_id: str, *, user: Any) -> None:
    """Within a transaction: run the turn again whose failure is marked on this message."""
    with lock_conversation(conversation_pk) as conversation:
        row = conversation.messages.filter(message_id=message_id).first()
        if row is None or row.outcome is None:
            return  # A second click, or another tab, came first.
        if not may_retry(row.outcome, user):
            raise PermissionDenied(_("You may not try this reply again."))
        turns = conversation.submissions.filter(request_id=row.outcome["retry"]["turn"])
        if (turn := turns.filter(status=Status.ERROR).first()) is None:
            raise Conflict(_("This reply can no longer be tried again. Send a new message."))
        limits.admit_send(conversation, user, [])
        if row.message_id == turn.reply_id and not turn.continuation and _is_disposable(row):
            row.delete()
        else:
            Message.objects.filter(pk=row.pk).update(outcome=None)
        conversation.bump_version("history")
    submitting.retry(turn)
    dispatch.notify(dispatch.Queue(conversation_pk), urgent=True)


def _is_disposable(reply: Message) -> bool:
    """Whether to start afresh. A reply that was only too long, or that called a tool, is continued."""
    return reply.outcome["state"] == "failed" and not any(map(is_tool, reply.data["parts"]))
