"""Which messages a turn's prompt has: the pinned ones, any summary, and the latest."""

from itertools import dropwhile

from django.db.models import QuerySet

from agents_app.models import Conversation, Message, Submission, prepared
from agents_app.models.message import IS_PINNED
from agents_app.runtime.conversations import history
from agents_app.runtime.definitions import model_options
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.wire.messages import user_message
from agents_app.wire.text import Json

MAX_PINNED = 50  # Of system messages, and of notes.
MIN_STEPPED_WINDOW = 20  # A smaller window has too little to spare, and too little to cache.
SUMMARY = "[This is a summary of the earlier conversation, which you no longer see.]\n{}"
SUMMARY_ID = "agents-summary"

Row = tuple[int, Json]


def messages_for(agent: AgentLike, conversation: Conversation, turn: Submission) -> list[Json]:
    """A call and its result are in one message, so they stay together."""
    size = agent.history_window
    summary = history.summary_of(conversation) if model_options.compact_after(agent) else None
    after = summary["through"] if summary else 0
    rows = _newest(conversation.pk, after, count=None if size is None else size + 1)[::-1]
    if size is not None and len(rows) > size:
        rows = _with_input(_within(size, conversation, rows[1:]), conversation, turn) or rows
    elif not summary:
        return [message for _, message in rows]
    earlier = _pinned(conversation.pk, rows[0][0] if rows else after + 1) if size != 0 else []
    if summary:
        earlier.append({**user_message(SUMMARY.format(summary["text"]), internal=True), "id": SUMMARY_ID})
    return [*earlier, *(message for _, message in rows)]


def pinned_ids(conversation_pk: int) -> set[str]:
    """Those of the notes and the summary, which a prompt has as user messages."""
    notes = Message.objects.filter(IS_PINNED, conversation=conversation_pk, role="user")
    return {SUMMARY_ID, *notes.values_list("message_id", flat=True)}


def _within(size: int, conversation: Conversation, rows: list[Row]) -> list[Row]:
    """The window moves a quarter at a time, since a provider's cache needs prompts that start alike."""
    if size < MIN_STEPPED_WINDOW:
        return _from_user(rows)
    for index, (pk, _) in enumerate(rows[: size // 2]):
        if pk == conversation.window_start:
            return rows[index:]
    if kept := _from_user(rows[size // 4 :]):
        conversation.window_start = kept[0][0]
        prepared.update(Conversation, {"id": conversation.pk}, window_start=conversation.window_start)
    return kept


def _from_user(rows: list[Row]) -> list[Row]:
    """Some providers refuse a prompt that opens on a reply."""
    return list(dropwhile(lambda row: row[1]["role"] == "assistant", rows))


def _with_input(rows: list[Row], conversation: Conversation, turn: Submission) -> list[Row]:
    """However small the window, it includes the turn's own input, or else the last user message."""
    input_ids = [message["id"] for message in turn.messages]
    if rows and {message["id"] for _, message in rows}.issuperset(input_ids):
        return rows
    users = conversation.messages.filter(role="user").order_by("-pk")
    asked = [row.pk for row in history.by_id(conversation, input_ids).values()]
    asked = asked or list(users.values_list("pk", flat=True)[:1])
    return _newest(conversation.pk, min(asked) - 1, count=None)[::-1] if asked else []


@prepared.select
def _newest(conversation: int, after: int, *, count: int | None) -> QuerySet[Message, Row]:
    rows = Message.objects.filter(conversation=conversation, pk__gt=after)
    return rows.order_by("-pk").values_list("pk", "data")[:count]


@prepared.select
def _pinned(conversation: int, before: int) -> QuerySet[Message, Json]:
    rows = Message.objects.filter(IS_PINNED, conversation=conversation, pk__lt=before).order_by("-pk")
    system, notes = (
        kind.values("pk")[:MAX_PINNED] for kind in (rows.filter(role="system"), rows.exclude(role="system"))
    )
    latest = Message.objects.filter(pk__in=system) | Message.objects.filter(pk__in=notes)
    return latest.order_by("pk").values_list("data", flat=True)
