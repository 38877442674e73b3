"""A conversation's history, as turns read and write it."""

from collections.abc import Sequence

from django.db.models import QuerySet

from agents_app.models import Conversation, Message, prepared
from agents_app.models.message import BATCH
from agents_app.models.tool_call import CallStatus
from agents_app.runtime.conversations import titles
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.wire.messages import is_internal
from agents_app.wire.text import Json, dumps

WITHDRAWN = "The message that made this call was removed."


def by_id(conversation: Conversation, message_ids: Sequence[str]) -> dict[str, Message]:
    batches = (list(message_ids[i : i + BATCH]) for i in range(0, len(message_ids), BATCH))
    return {row.message_id: row for ids in batches for row in _with_ids(conversation.pk, ids)}


@prepared.select
def _with_ids(conversation: int, message_ids: list[str]) -> QuerySet[Message]:
    return Message.objects.filter(conversation=conversation, message_id__in=message_ids)


def new_or_changed(conversation: Conversation, messages: list[Json]) -> list[Json]:
    """History that a caller passed back unchanged is not a turn's input."""
    known = by_id(conversation, [message["id"] for message in messages]) if len(messages) > 1 else {}
    return [m for m in messages if m["id"] not in known or known[m["id"]].data != m]


def store(
    agent: AgentLike,
    conversation: Conversation,
    messages: Sequence[Json],
    *,
    typed: bool = False,
    as_notes: bool = False,
) -> None:
    """With `as_notes`, the new internal messages stay in prompts however old they get."""
    if messages and _upsert(conversation, messages, typed, as_notes):
        conversation.bump_version("history")
        if agent.max_persisted_messages is not None:
            unanswered = conversation.tool_calls.unfinished().values("message_id")
            conversation.messages.before_last(agent.max_persisted_messages).exclude(
                message_id__in=unanswered
            ).delete()


def _upsert(conversation: Conversation, messages: Sequence[Json], typed: bool, as_notes: bool) -> bool:
    """Replace known ids in place and append the rest. Returns whether anything changed."""
    rows = [_row(conversation, message, typed, as_notes) for message in messages]
    if len(rows) == 1:  # It is nearly always new, and then needs no lookup.
        prepared.insert(*rows, ignore_conflicts=True)
        if rows[0].pk:
            titles.take_from(conversation, rows)
            return True
    known, changed = by_id(conversation, [row.message_id for row in rows]), False
    for row in rows:
        old = known.get(row.message_id)
        if old and not typed and dumps(old.data) != dumps(row.data):  # What a client typed replaces nothing.
            fields = {"data": row.data, "role": row.role, "internal": row.internal}
            fields["is_note"] = row.is_note or (old.is_note and row.internal)
            if not ((old.is_note and row.internal) or old.role == row.role == "system"):
                _forget_summary(conversation, from_pk=old.pk)
            prepared.update(Message, {"id": old.pk}, typed=False, **fields)  # No longer a client's to edit.
            titles.take_from(conversation, [row] if conversation.title_message else [])
            changed = True
    prepared.insert(*(new := [row for row in rows if row.message_id not in known]))
    titles.take_from(conversation, new)
    return changed or bool(new)


def _row(conversation: Conversation, message: Json, typed: bool, as_note: bool) -> Message:
    internal = is_internal(message)
    return prepared.new(
        Message,
        conversation_id=conversation.pk,
        message_id=message["id"],
        data=message,
        role=message["role"],
        typed=typed,
        internal=internal,
        is_note=as_note and internal and message["role"] == "user",
    )


def cut(conversation: Conversation, *, from_pk: int = 0) -> None:
    """Delete a message and all later ones. Their pending calls fail, so no answer can resume them."""
    removed = conversation.messages.filter(pk__gte=from_pk)
    calls = conversation.tool_calls.all()
    if from_pk:
        calls = calls.filter(message_id__in=removed.values("message_id"))
    calls.unfinished().update(status=CallStatus.FAILED, output=WITHDRAWN, expires_at=None)
    calls.filter(holds_reply=True).update(holds_reply=False)
    if not from_pk or removed.filter(message_id=conversation.title_message).exists():
        titles.forget_default(conversation)
    removed.delete()
    _forget_summary(conversation, from_pk=from_pk)
    conversation.bump_version("history")


def summary_of(conversation: Conversation) -> Json | None:
    """Its `text` stands for the messages up to the pk `through`, apart from the pinned ones."""
    summary: Json | None = conversation.summary
    # A worker of version 0.1 clears a history without deleting its summary.
    return summary if summary and summary["cleared"] == conversation.cleared_version else None


def set_summary(conversation: Conversation, text: str, through: int) -> None:
    conversation.summary = {"text": text, "through": through, "cleared": conversation.cleared_version}
    conversation.save(update_fields=["summary"])


def _forget_summary(conversation: Conversation, *, from_pk: int) -> None:
    """What was changed or deleted must not live on in a summary."""
    if conversation.summary and from_pk <= conversation.summary["through"]:
        conversation.summary = None
        conversation.save(update_fields=["summary"])
