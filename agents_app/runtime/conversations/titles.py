"""A conversation's title: one that was chosen, or else one taken from its first message."""

from collections.abc import Iterable

from django.utils.translation import gettext

from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation, Message, titles
from agents_app.runtime.process import db


def check(title: object) -> str:
    if not isinstance(title, str):
        raise InvalidInput(f"A title must be a string, not {type(title).__name__}.")
    if len(title) > 10 * titles.MAX_LENGTH or len(title := titles.one_line(title)) > titles.MAX_LENGTH:
        raise InvalidInput(gettext("A title may have at most %d characters.") % titles.MAX_LENGTH)
    return title


def choose(conversation: Conversation, title: str) -> None:
    """For a locked conversation. An empty title brings back the default."""
    conversation.title, conversation.title_message = title, ""
    if not title:
        take_from(conversation, conversation.messages.visible().filter(role="user").order_by("pk")[:1])
    conversation.save(update_fields=["title", "title_message"])


def take_from(conversation: Conversation, stored: Iterable[Message]) -> None:
    """Follow messages that were just stored. It makes no query: the title is saved with the versions."""
    for row in stored:
        is_untitled = conversation.title_message == "" and not conversation.title
        if is_untitled or row.message_id == conversation.title_message:
            conversation.title = (
                titles.default_title(row.data) if row.role == "user" and not row.internal else ""
            )
            conversation.title_message = row.message_id if conversation.title else ""


def forget_default(conversation: Conversation) -> None:
    """What was deleted must not live on in a title."""
    if conversation.title_message:
        conversation.title = conversation.title_message = ""


def fill_in() -> bool:
    """For the conversations that version 0.1 stored during a deploy, after the migration had run."""
    rows = Conversation.objects.all()
    return rows.filter(title_message=None).exists() and db.transact(
        titles.fill_in, rows, Message.objects.all()
    )
