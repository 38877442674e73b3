"""Hands a conversation over to people and back, and stores their replies.

All of it happens under the conversation's lock, as the start of a turn does. So each message is either given
to the agent or left for a person, and never both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from django.db.models import Max
from django.utils import timezone
from django.utils.text import format_lazy, normalize_newlines
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.exceptions import Conflict, InvalidInput
from agents_app.models import Conversation, Fiber, Source, Status, Submission
from agents_app.models.fiber import Kind
from agents_app.models.submission import (
    ANSWERED_BY_A_PERSON,
    FROM_CUSTOMERS,
    HANDED_OVER,
    LEFT_FOR_A_PERSON,
    Action,
    SubmissionQuerySet,
)
from agents_app.runtime.conversations import events, history, staff
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, idempotency
from agents_app.runtime.process import dispatch
from agents_app.runtime.turns import ending
from agents_app.wire.messages import new_id
from agents_app.wire.staff import marked
from agents_app.wire.text import Json, check_size, identifier, plain


def hand_over(agent: AgentLike, reason: str) -> bool:
    reason = _checked(reason, "The reason")
    with change_conversation(agent) as conversation:
        if conversation.is_handed_over:
            return False
        _change(conversation, handed_over_at=timezone.now(), handover_reason=reason, taken_by=None)
        events.emit_handover(agent, conversation.pk, reason)
        return True


def hand_back(agent: AgentLike) -> bool:
    with while_handed_over(agent) as conversation:
        if conversation is None:
            return False
        _change(conversation, handed_over_at=None, handover_reason="", taken_by=None)
        last = unanswered(conversation).order_by("ended_version").last()
        if last and last.source == Source.EMAIL:
            _queue_mailed_catch_up(conversation, last)
        elif last:
            _queue_catch_up(conversation, last)
        return True


@contextmanager
def while_handed_over(agent: AgentLike) -> Iterator[Conversation | None]:
    """Gives the locked conversation, or None if it is not handed over."""
    if not Conversation.objects.at(agent._address).exists():
        yield None
        return
    with change_conversation(agent) as conversation:
        yield conversation if conversation.is_handed_over else None


def assign(conversation: Conversation, user: Any) -> None:
    """Say who deals with a locked conversation that is handed over. None puts it up for anyone."""
    _change(conversation, taken_by=user)


def refuse_if_taken(conversation: Conversation, user: Any) -> None:
    if conversation.taken_by_id in (None, user.pk):
        return
    # The join finds nobody if version 0.1 has deleted the user: the column has no constraint.
    joined = Conversation.objects.select_related("taken_by").defer("state")
    if holder := joined.get(pk=conversation.pk).taken_by:
        raise Conflict(format_lazy(_("{name} has taken this conversation."), name=staff.name_of(holder)))


def leave_for_a_person(agent: AgentLike, conversation: Conversation, turn: Submission) -> None:
    """Put a turn's input in the history, and end the turn without running it."""
    if turn.source not in FROM_CUSTOMERS and not turn.reply_id:  # A retry needs its input.
        action = Action.APPEND if turn.action == Action.COMPUTE else turn.action
        turn.change(action=action, messages=history.new_or_changed(conversation, turn.messages))
    history.store(agent, conversation, turn.messages, typed=turn.typed)
    awaits_answer = turn.messages and turn.source in FROM_CUSTOMERS
    cause = LEFT_FOR_A_PERSON if awaits_answer else HANDED_OVER
    ending.end(agent, conversation, turn, Status.SKIPPED, cause=cause)


def unanswered(conversation: Conversation) -> SubmissionQuerySet:
    """The turns that were left for a person, and that neither a person nor a later turn has answered."""
    turns = conversation.submissions.filter(source__in=FROM_CUSTOMERS)
    begun = turns.exclude(action=Action.ANSWER).aggregate(last=Max("started_version"))["last"]
    return turns.left_for_a_person().filter(ended_version__gt=max(begun or 0, conversation.cleared_version))


def reply_as(agent: AgentLike, user: Any, text: str, idempotency_key: str | None) -> bool:
    if idempotency_key is not None:
        key: str | None = identifier(idempotency_key, "idempotency_key")
    else:
        key = idempotency.key_for(agent, ["reply_as", user, text], lambda key: [])
    message_id = sha256(f"reply_as:{key}".encode()).hexdigest()[:32] if key else new_id()
    with change_conversation(agent) as conversation:
        return reply(agent, conversation, user, text, message_id)


def reply(agent: AgentLike, conversation: Conversation, user: Any, text: str, message_id: str) -> bool:
    """Store a person's reply and record its delivery. Returns False if the id is known."""
    author = staff.as_author(user)
    if not (text := _checked(text, "The reply")):
        raise InvalidInput(_("The reply is empty."))
    if history.by_id(conversation, [message_id]):
        return False
    if conversation.is_handed_over:
        _settle_turns(agent, conversation)
        if conversation.taken_by_id is None:
            assign(conversation, user)
    conversation.submissions.left_for_a_person().update(error=ANSWERED_BY_A_PERSON)
    message: Json = {"id": message_id, "role": "assistant", "parts": [{"type": "text", "text": text}]}
    history.store(agent, conversation, [marked(message, author)])
    agent._deliver_staff_reply(message_id, author["name"], text)
    return True


def _settle_turns(agent: AgentLike, conversation: Conversation) -> None:
    """A person's reply follows all that the customer has sent, and stops the agent's reply to it.

    A turn that runs approved calls is left to finish, and so is the one whose code is replying.
    """
    turns = conversation.submissions.open().exclude(pk=context.origin().get("origin_turn", 0))
    for turn in turns.exclude(action=Action.ANSWER).select_for_update().order_by("-status", "pk"):
        if turn.has_begun:
            ending.end(agent, conversation, turn, Status.ABORTED, cause=ANSWERED_BY_A_PERSON)
        elif turn.action == Action.APPEND:
            leave_for_a_person(agent, conversation, turn)


def _queue_catch_up(conversation: Conversation, last: Submission) -> None:
    """One turn answers all the unanswered messages, as the turn of the last would have run."""
    copied = ("source", "typed", "user_id", "body", "language", "metadata")
    Submission.objects.create(
        conversation=conversation,
        submission_id=(request_id := new_id()),
        request_id=request_id,
        action=Action.CATCH_UP,
        origin_turn=last.pk,
        **{name: getattr(last, name) for name in copied},
    )
    dispatch.notify(dispatch.Queue(conversation.pk), urgent=last.typed)


def _queue_mailed_catch_up(conversation: Conversation, last: Submission) -> None:
    """A fiber runs the turn and mails its reply. It waits behind any mail that is still being handled."""
    Fiber.objects.create(
        conversation=conversation,
        kind=Kind.EMAIL,
        lane=Kind.EMAIL,
        callback="_catch_up_by_email",
        max_attempts=conf().CALLBACK_ATTEMPTS,
        source=Source.EMAIL,
        origin_turn=last.pk,
    )
    dispatch.notify(dispatch.Queue(conversation.pk, Kind.EMAIL))


def _change(conversation: Conversation, **fields: Any) -> None:
    for name, value in fields.items():
        setattr(conversation, name, value)
    conversation.save(update_fields=list(fields))
    conversation.bump_version()


def _checked(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a string, not {type(text).__name__}.")
    return normalize_newlines(plain(check_size(text, what, conf().MAX_MESSAGE_BYTES))).strip()
