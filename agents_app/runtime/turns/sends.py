"""How a client's chat request becomes a turn. The server owns the history: a client only adds to it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.db.models import Exists, QuerySet

from agents_app.models import Conversation, Message, Status, Submission, prepared
from agents_app.models.base import from_now
from agents_app.models.fiber import Kind
from agents_app.models.sql import IsIdle
from agents_app.models.submission import Action, SubmissionQuerySet, turns_named
from agents_app.runtime.conversations import client_history, history, limits, staff
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions import visitors
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import bus
from agents_app.runtime.files import keeping
from agents_app.runtime.process import db, dispatch, group_commit
from agents_app.runtime.tools import pending_calls
from agents_app.runtime.turns import ending, handover, staff_sends, starting
from agents_app.wire.messages import merged, new_id
from agents_app.wire.requests import ChatRequest
from agents_app.wire.staff import author_of
from agents_app.wire.text import Json


@dataclass(frozen=True)
class Receipt:
    submission: Submission | None
    """None if the request was dropped, or asked for nothing."""
    claim: starting.Claim | None = None
    starts_in: float = 0
    dropped: bool = False


def accept(
    agent: AgentLike,
    conversation_pk: int,
    request: ChatRequest,
    *,
    user: Any,
    before_cutting: Callable[[], None],
    run_here: bool,
) -> Receipt:
    """Validate and enqueue a send in one step. With `run_here`, claim it if the conversation is idle.

    `before_cutting` is called, and may raise, if the request turns out to be an edit or a regenerate.
    """
    with lock_conversation(conversation_pk) as conversation:
        tail_ids = [message["id"] for message in request.tail] or [""]  # An empty list would give no row.
        [(is_repeat, any_stored, is_idle)] = _look_up(conversation_pk, request.request_id, tail_ids)
        if is_repeat and (known := turns_named(conversation_pk, request.request_id, field="request_id")):
            group_commit.leave_group()  # Counting it may wait for the turn's row.
            known[0].count_duplicate()
            return Receipt(known[0])
        since = conversation.version
        queue = [] if is_idle else _open_turns(conversation_pk)
        stored = history.by_id(conversation, tail_ids) if any_stored else {}
        plan = _plan(conversation, request, stored, queue)
        if plan is None:
            return Receipt(_continue_after_answers(conversation, request))
        limits.admit_send(conversation, user, queue)
        if plan["action"] != Action.APPEND:
            before_cutting()
            staff_sends.refuse_cutting(conversation, plan)
        if plan.get("messages") and staff.is_stepping_in(conversation, user):
            plan["messages"] = staff_sends.take(agent, conversation, plan["messages"], user)
        overlaps = queue and plan["action"] == Action.APPEND and not conversation.is_handed_over
        policy = agent.message_concurrency if overlaps else "queue"
        if policy == "drop":
            return Receipt(None, dropped=True)
        if policy != "queue":
            plan.update(_supersede(agent, conversation, queue, plan["messages"], policy))
        delay = agent.debounce_seconds if policy == "debounce" else 0
        submission = prepared.new(
            Submission,
            submission_id=new_id(),
            request_id=request.request_id,
            source=visitors.source_of(user),
            typed=True,
            body=request.body,
            language=request.language,
            claimable_at=from_now(delay),
            **plan,
        )
        submission.conversation, submission.accepted = conversation, True
        if user.is_authenticated:
            submission.user = user
        conversation.bump_version("history")
        if run_here and is_idle and not conversation.is_handed_over:
            claim = starting.claim_new(agent, conversation, submission)
            if claim and _is_client_in_sync(agent, request, claim):
                began = bus.Began(
                    conversation=conversation_pk,
                    since=since,
                    stream=conversation.version,
                    pk=submission.pk,
                    request_id=request.request_id,
                    reply_id=submission.reply_id,
                )
                db.after_commit(lambda: bus.publish(conversation.address, began))
            return Receipt(submission, claim)
        prepared.insert(submission)
        if conversation.is_handed_over and not (queue and submission.messages):
            handover.leave_for_a_person(agent, conversation, submission)
            return Receipt(submission)
        dispatch.notify(dispatch.Queue(conversation_pk), urgent=True)
        if not queue and agent._overrides("on_start"):  # The turn may be waiting for `on_start`.
            dispatch.notify(dispatch.Queue(conversation_pk, Kind.START), urgent=True)
        return Receipt(submission, starts_in=delay)


@prepared.select
def _look_up(
    conversation: int, request_id: str, message_ids: list[str]
) -> QuerySet[Conversation, tuple[bool, bool, bool]]:
    """Whether the request is known, whether any of the messages is, and whether the conversation is idle.

    Not part of the query that takes the lock, which would not see what was committed during its wait.
    """
    turns = Submission.objects.filter(conversation=conversation, request_id=request_id)
    messages = Message.objects.filter(conversation=conversation, message_id__in=message_ids)
    return Conversation.objects.filter(pk=conversation).values_list(
        Exists(turns), Exists(messages), IsIdle("pk")
    )


def _open_turns(conversation_pk: int) -> list[Submission]:
    """The open turns that matter to a send: the next one, and those that clients asked for."""
    if not (head := _next_up(conversation_pk)):
        return []
    return list(dict.fromkeys([*head, *_live(conversation_pk, count=limits.MAX_WAITING_SENDS)]))


@prepared.select
def _next_up(conversation: int) -> SubmissionQuerySet:
    return Submission.objects.filter(conversation=conversation).next_up()


@prepared.select
def _live(conversation: int, *, count: int) -> SubmissionQuerySet:
    return Submission.objects.filter(conversation=conversation).live_in_order()[:count]


def _is_client_in_sync(agent: AgentLike, request: ChatRequest, claim: starting.Claim) -> bool:
    """Whether the sender's transcript ends as the stored one now does, so that it needs no snapshot."""
    expected = [*filter(None, [request.before_tail]), *(message["id"] for message in request.tail)]
    stored = [message["id"] for message in claim.messages[-len(request.tail) - 1 :]]
    only_appends = claim.submission.action == Action.APPEND and agent.max_persisted_messages is None
    return only_appends and claim.submission.messages == request.tail and stored == expected


def keep(agent: AgentLike, conversation_pk: int, request: ChatRequest, *, user: Any) -> None:
    """Store a request's new user messages, and start no turn."""
    with lock_conversation(conversation_pk) as conversation:
        stored = history.by_id(conversation, [message["id"] for message in request.tail])
        unseen = _unseen(conversation, request, stored, _open_turns(conversation_pk))
        if unseen:
            limits.admit_send(conversation, user, [])
        if staff.is_stepping_in(conversation, user):
            unseen = staff_sends.take(agent, conversation, unseen, user)
        history.store(agent, conversation, unseen, typed=True)


def _unseen(
    conversation: Conversation, request: ChatRequest, stored: dict[str, Message], queue: list[Submission]
) -> list[Json]:
    """Those of the request's last user messages that are new."""
    waiting = {message["id"] for submission in queue for message in submission.messages}
    replies = {submission.reply_id for submission in queue}
    return _checked(conversation, request, request.unseen(stored.keys() | waiting | replies))


def _checked(conversation: Conversation, request: ChatRequest, messages: list[Json]) -> list[Json]:
    checked = client_history.checked(conversation, messages, max_bytes=request.max_bytes)
    return keeping.in_messages(conversation.pk, checked)


def _plan(
    conversation: Conversation, request: ChatRequest, stored: dict[str, Message], queue: list[Submission]
) -> Json | None:
    """The fields that say what the turn does, or None if the request brings nothing new."""
    if unseen := _unseen(conversation, request, stored, queue):
        return {"action": Action.APPEND, "messages": unseen}
    last = request.last or {"id": ""}
    row = stored.get(last["id"])
    typed = row is not None and row.typed and row.role == "user" and not row.internal
    if row and typed and not client_history.is_unchanged(last, row.data):
        edited = _checked(conversation, request, [last])
        return {"action": Action.EDIT, "target": last["id"], "messages": edited}
    if request.regenerate:
        return {"action": Action.REGENERATE, "target": last["id"]}
    if typed and not queue and row == conversation.messages.order_by("pk").last():
        return {"action": Action.APPEND, "messages": []}  # It asks again for a reply that never came.
    return None


def _continue_after_answers(conversation: Conversation, request: ChatRequest) -> Submission | None:
    """A client that answered with `autoContinue: false` sends a bare request when it wants the reply."""
    calls = conversation.tool_calls.all_answered(request.last["id"]) if request.last else []
    return pending_calls.queue_continuation(conversation, calls, request.request_id) if calls else None


def _supersede(
    agent: AgentLike, conversation: Conversation, queue: list[Submission], messages: list[Json], policy: str
) -> Json:
    """Skip the sends that overlapped before this one, and carry their messages along."""
    earlier = [submission for submission in queue if submission.overlapping and not submission.has_begun]
    for submission in earlier:
        ending.end(agent, conversation, submission, Status.SKIPPED, cause="A later message took its turn.")
    messages = [*(message for submission in earlier for message in submission.messages), *messages]
    if policy == "merge" and earlier:  # A customer's words must not come under the name of staff.
        messages = [merged(list(run)) for _author, run in groupby(messages, author_of)]
    return {"overlapping": True, "messages": messages}
