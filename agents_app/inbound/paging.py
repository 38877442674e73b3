"""The `limit` of a paged route, and the cursor of the list of conversations."""

import re
from datetime import datetime

from django.core import signing
from django.db.models import Q
from django.http import HttpRequest

from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation

MAX_LIMIT = 100

_SALT = "agents_app.cursor"


def limit_of(request: HttpRequest) -> int | None:
    if (text := request.GET.get("limit")) is None:
        return None
    if not (re.fullmatch("[0-9]{1,9}", text.strip()) and 1 <= int(text) <= MAX_LIMIT):
        raise InvalidInput(f"`limit` must be a whole number from 1 to {MAX_LIMIT}.")
    return int(text)


def cursor_at(conversation: Conversation) -> str:
    """A place in the order and not a row, which may be deleted or move to the top before the next page."""
    return signing.Signer(salt=_SALT).sign_object([conversation.updated_at.isoformat(), conversation.pk])


def before(cursor: str) -> Q:
    try:
        changed, pk = signing.Signer(salt=_SALT).unsign_object(cursor)
    except signing.BadSignature:
        raise InvalidInput("`before` must be the `next` of an earlier page.") from None
    instant = datetime.fromisoformat(changed)
    return Q(updated_at__lt=instant) | Q(updated_at=instant, pk__lt=pk)
