"""Thumbs and comments on replies."""

from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.text import normalize_newlines
from django.utils.translation import gettext

from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation, Feedback
from agents_app.models.feedback import Rating
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.process import db
from agents_app.wire.text import identifier, plain

MAX_COMMENT_LENGTH = 2000


def is_allowed(agent: AgentLike) -> bool:
    """Only True counts, since an older agent may have something of its own under this name."""
    return getattr(agent, "allow_feedback", False) is True


def giver(user: Any) -> Any:
    """None for somebody who is not signed in."""
    if user is None or getattr(user, "is_anonymous", False):
        return None
    if not isinstance(user, get_user_model()) or user.pk is None:
        raise InvalidInput(f"Feedback needs a saved user or None, not {user!r}.")
    return user


def give(
    agent: AgentLike, message_id: object, rating: object, *, user: Any, comment: object
) -> Feedback | None:
    """Replace what this user said of the reply before. A rating of None withdraws it."""
    key = {"message_id": identifier(message_id, "A message's id"), "user": giver(user)}
    said = {"rating": _rating(rating), "comment": _comment(comment)}
    with db.atomic():
        if (pk := Conversation.objects.pk_at(agent._address)) is None:
            raise no_reply()
        # The lock keeps out an erasure, and a second row without a user, which the constraint would allow.
        with lock_conversation(pk) as conversation:
            if rating is None:
                conversation.feedback.filter(**key).delete()
                return None
            if not conversation.messages.visible().filter(message_id=message_id, role="assistant").exists():
                raise no_reply()
            # A reply that was continued has several turns.
            turn = conversation.submissions.filter(reply_id=message_id).order_by("pk").only("pk").last()
            return conversation.feedback.update_or_create(**key, defaults={**said, "submission": turn})[0]


def pass_to(user: Any, conversation: Conversation) -> None:
    """What a visitor said becomes the user's when they sign in, unless the user has rated that reply too."""
    rated = conversation.feedback.filter(user=user.pk).values("message_id")
    conversation.feedback.filter(user=None).exclude(message_id__in=rated).update(user=user.pk)


def orphans() -> QuerySet[Feedback]:
    """What version 0.1 left behind during a deploy, as it deleted a conversation or a user."""
    conversation = Exists(Conversation.objects.filter(pk=OuterRef("conversation")))
    user = Exists(get_user_model()._base_manager.filter(pk=OuterRef("user")))
    return Feedback.objects.filter(~conversation | (~user & Q(user__isnull=False)))


def _rating(rating: object) -> str | None:
    value = rating.strip().lower() if isinstance(rating, str) else rating
    if value is not None and value not in Rating.values:
        raise InvalidInput("A rating must be 'up' or 'down', or None to withdraw it.")
    return value and str(value)


def _comment(comment: object) -> str:
    if not isinstance(comment, str | None):
        raise InvalidInput(f"A comment must be a string, not {type(comment).__name__}.")
    if len(text := normalize_newlines((comment or "").strip())) > MAX_COMMENT_LENGTH:
        raise InvalidInput(gettext("A comment may have at most %d characters.") % MAX_COMMENT_LENGTH)
    return plain(text)


def no_reply() -> InvalidInput:
    return InvalidInput(gettext("The conversation has no such reply."))
