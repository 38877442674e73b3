"""How a turn is claimed: begun, if it is new, or recovered, if its runner is gone."""

import logging
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

from django.db.models import QuerySet

from agents_app.models import Conversation, Message, Status, Submission, prepared
from agents_app.models.submission import UNTRUSTED, Action
from agents_app.runtime.conversations import history, staff, window
from agents_app.runtime.conversations.events import emit
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.agents import AgentLike, agent_at
from agents_app.runtime.execution import lease_expiry
from agents_app.runtime.pacing import backlog
from agents_app.runtime.turns import ending, first_request, handover, metering, outcomes
from agents_app.runtime.turns.first_request import Recorded
from agents_app.telemetry import propagation, work
from agents_app.wire.messages import new_id
from agents_app.wire.staff import author_of
from agents_app.wire.text import Json

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 25
MAX_ATTEMPTS_WITHOUT_PROGRESS = 5


@dataclass(kw_only=True)
class Claim:
    """All that an attempt needs, read in the transaction that claimed it."""

    agent: AgentLike
    submission: Submission
    messages: list[Json]
    user: Any
    bodies: list[str] = field(default_factory=list)
    """The chunks that earlier attempts stored."""
    recovered: bool = False
    first_request: Recorded | None = None
    only_tools: bool = False
    """The turn runs the approved calls and asks the model nothing, since a person has taken over."""


def claim(conversation_pk: int) -> Claim | None:
    # The lock makes this wait for a turn that is ending, so that its notice cannot be missed.
    with lock_conversation(conversation_pk) as conversation:
        agent = agent_at(conversation.address)
        while ready := _next(conversation.pk):
            submission = ready[0]
            submission.conversation = conversation
            if not lease_expiry.may_claim(submission) or backlog.postpone(conversation, submission):
                break
            if submission.action == Action.COMPUTE:
                ending.end(agent, conversation, submission, Status.SKIPPED, cause="Its caller was gone.")
            elif found := (_recover if submission.has_begun else begin)(agent, conversation, submission):
                return found
    return None


@prepared.select
def _next(conversation: int) -> QuerySet[Submission]:
    return Submission.objects.filter(conversation=conversation).next_up().ready_among().select_for_update()


def claim_new(agent: AgentLike, conversation: Conversation, submission: Submission) -> Claim | None:
    """Record and begin an unsaved turn, in a conversation that is idle and not handed over."""
    if submission.action != Action.APPEND:  # It may be skipped. Otherwise its claim inserts it.
        prepared.insert(submission)
    return begin(agent, conversation, submission)


def begin(agent: AgentLike, conversation: Conversation, submission: Submission) -> Claim | None:
    """Put the turn's input in the history and start it, or skip it if it no longer applies.

    An `APPEND` from `claim_new` has no row until it is claimed, so nothing may end it before that.
    """
    if conversation.is_handed_over and submission.action != Action.ANSWER:
        if submission.action == Action.EDIT and not submission.reply_id:  # It was accepted earlier.
            _prepare(conversation, submission)
        handover.leave_for_a_person(agent, conversation, submission)
        return None
    moved: dict[str, Message] = {}
    if submission.reply_id:
        moved = _take_out(conversation, submission)
        base = partial.data if (partial := moved.pop(submission.reply_id, None)) else None
    elif isinstance(outcome := _prepare(conversation, submission), str):
        ending.end(agent, conversation, submission, Status.SKIPPED, cause=outcome)
        return None
    else:
        base = outcome
        submission.messages = history.new_or_changed(conversation, submission.messages)
    history.store(agent, conversation, submission.messages, typed=submission.typed)
    for message_id, row in moved.items():  # A retry does not change when they were sent.
        conversation.messages.filter(message_id=message_id).update(created_at=row.created_at)
    if base and submission.reply_id:
        history.store(agent, conversation, [base])
    fields = {
        "started_version": conversation.bump_version(),
        "reply_id": base["id"] if base else new_id(),
        "base": base,
        "continuation": base is not None,
        "source": submission.source,
        "messages": submission.messages,
        "paused_by": None,
    }
    if submission.status == Status.RUNNING:  # Its caller claimed it, to compute the input.
        submission.change(action=Action.APPEND, **fields, **work.ensure_trace(submission))
    else:
        submission.claim(**fields)
    outcomes.reset(conversation, submission)
    with propagation.continuing(submission.trace_context):
        agent._turn_began(submission)
    emit("turn_started", agent, submission)
    claimed = _loaded(agent, conversation, submission)
    claimed.first_request = first_request.record(agent, conversation, submission, claimed.messages)
    return claimed


def _prepare(conversation: Conversation, submission: Submission) -> Json | str | None:
    """Returns the message to extend, or the reason to skip the turn, or None for a new reply."""
    if submission.action in (Action.APPEND, Action.COMPUTE):
        return None
    messages = conversation.messages
    if submission.action == Action.CATCH_UP:
        return _prepare_catch_up(conversation, submission)
    if submission.action == Action.CONTINUE:
        for reply in filterfalse(author_of, messages.filter(role="assistant").history(1)):
            _inherit_untrusted_source(conversation, submission, reply["id"])
            return reply
        return "There is no reply to continue."
    last = messages.order_by("pk").last()
    target = messages.filter(message_id=submission.target).first()
    if last is None or (target is None and submission.target):
        return "The message that it concerns is gone."
    if submission.action == Action.ANSWER:
        return last.data if last == target else None
    if submission.action == Action.REGENERATE:
        target = (
            messages.visible()
            .filter(role="assistant", pk__gt=target.pk if target else 0)
            .order_by("pk")
            .first()
        )
        _inherit_untrusted_source(conversation, submission, target.message_id if target else None)
    if target and staff.has_written(conversation, from_pk=target.pk):
        return "It would have removed a message from staff."
    if target:
        history.cut(conversation, from_pk=target.pk)
    return None


def _prepare_catch_up(conversation: Conversation, submission: Submission) -> str | None:
    """If any of the messages is untrusted, so is the turn that answers them."""
    sources = set(handover.unanswered(conversation).values_list("source", flat=True))
    submission.source = min(sources.intersection(UNTRUSTED), default=submission.source)
    return None if sources else "The messages have been answered meanwhile."


def _inherit_untrusted_source(
    conversation: Conversation, submission: Submission, reply_id: str | None
) -> None:
    """Answering untrusted input again must not unlock the tools that the first answer was denied."""
    begun = conversation.submissions.exclude(ended_version=None).exclude(started_version=None)
    turns = begun.filter(reply_id=reply_id) if reply_id else begun
    for source in turns.order_by("-ended_version").values_list("source", flat=True)[:1]:
        if source in UNTRUSTED:
            submission.source = source


def _take_out(conversation: Conversation, submission: Submission) -> dict[str, Message]:
    """For a retry: take the input and the partial reply out, so that they go in again after later turns."""
    rows = history.by_id(conversation, [*(m["id"] for m in submission.messages), submission.reply_id])
    conversation.messages.filter(pk__in=[row.pk for row in rows.values()]).delete()
    return rows


def _recover(agent: AgentLike, conversation: Conversation, submission: Submission) -> Claim | None:
    bodies = submission.chunk_bodies()
    attempts = submission.claims - submission.handovers
    progressed = len(bodies) > (submission.interrupted_at_chunk or 0)
    last_progress = attempts if progressed else submission.progressed_in_attempt
    if attempts >= MAX_ATTEMPTS or attempts - last_progress >= MAX_ATTEMPTS_WITHOUT_PROGRESS:
        cause = f"The turn was interrupted in each of its {attempts} attempts."
        logger.error("Turn %s of %s: %s", submission.request_id, conversation, cause)
        ending.end(agent, conversation, submission, Status.ERROR, cause=cause)
        return None
    logger.warning(
        "Recovering turn %s of %s from chunk %s.", submission.request_id, conversation, len(bodies)
    )
    submission.claim(
        interrupted_at_chunk=len(bodies), progressed_in_attempt=last_progress, waits_for=None, paused_by=None
    )
    conversation.bump_version()
    metering.settle_cut_off(submission, bodies)
    emit("turn_recovered", agent, submission)
    return _loaded(agent, conversation, submission, bodies=bodies, recovered=True)


def _loaded(agent: AgentLike, conversation: Conversation, submission: Submission, **more: Any) -> Claim:
    messages = window.messages_for(agent, conversation, submission)
    more["only_tools"] = conversation.is_handed_over and submission.action == Action.ANSWER
    return Claim(agent=agent, submission=submission, messages=messages, user=submission.user, **more)
