"""Default titles. A migration uses this file, so it imports no model."""

from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from django.utils.text import Truncator

from agents_app.wire.messages import text_of
from agents_app.wire.text import Json, plain

MAX_LENGTH = 200
DEFAULT_LENGTH = 60
BATCH = 100


def one_line(text: str) -> str:
    return " ".join(plain(text).split())


def default_title(message: Json) -> str:
    """The start of the message's text, or else of its files' names."""
    names = (part.get("filename") for part in message["parts"] if part["type"] == "file")
    text = text_of(message).strip() or ", ".join(name for name in names if isinstance(name, str))
    # Cut first as well, since the text may be megabytes long and `Truncator` does not count accents.
    return Truncator(one_line(text[:1000])).chars(DEFAULT_LENGTH, truncate="…")[:MAX_LENGTH]


def fill_in(conversations: QuerySet[Any], messages: QuerySet[Any]) -> bool:
    """Title one batch of the conversations that version 0.1 stored. Returns whether more may be left.

    Call it in a transaction.
    """
    first = messages.filter(conversation=OuterRef("pk"), role="user", internal=False).order_by("pk")
    rows = conversations.filter(title_message=None).select_for_update(no_key=True, skip_locked=True)
    first_pks = dict(rows.values_list("pk", Subquery(first.values("pk")[:1]))[:BATCH])
    conversations.filter(pk__in=first_pks).update(title_message="")
    titled = [
        conversations.model(pk=message.conversation_id, title=title, title_message=message.message_id)
        for message in messages.filter(pk__in=first_pks.values())
        .only("conversation", "message_id", "data")
        .iterator(10)
        if (title := default_title(message.data))
    ]
    conversations.bulk_update(titled, ["title", "title_message"])
    return len(first_pks) == BATCH
