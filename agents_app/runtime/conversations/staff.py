"""Who counts as staff in a conversation, and what protects their messages from clients."""

from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast

from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation
from agents_app.wire import staff
from agents_app.wire.text import Json


def as_author(user: Any) -> Json:
    """Customers read it, so it has no username: that is half of a login, and often a mail address."""
    if getattr(user, "pk", None) is None or not hasattr(user, "get_username"):
        raise InvalidInput(f"A message from staff needs a saved user, not {user!r}.")
    name = " ".join(str(getattr(user, "get_full_name", str)()).split())
    return {"id": str(user.pk), "name": "" if name == user.get_username() else name}


def name_of(user: Any) -> str:
    """For colleagues, who may see a username."""
    return str(as_author(user)["name"] or user.get_username())


def is_stepping_in(conversation: Conversation, user: Any) -> bool:
    """Whether a client's user is a member of staff in somebody else's conversation."""
    if not getattr(user, "is_staff", False) or conversation.owner_id == user.pk:
        return False
    return conversation.owner_id is not None or bool(conversation.visitor) or conversation.is_handed_over


def has_written(conversation: Conversation, *, from_pk: int) -> bool:
    """Whether that message, or a later one that clients see, is from staff."""
    rows = conversation.messages.visible().filter(pk__gte=from_pk).alias(text=Cast("data", TextField()))
    return any(map(staff.author_of, rows.filter(text__contains=staff.KEY).history()))
