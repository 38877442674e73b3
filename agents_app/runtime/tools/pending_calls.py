"""Tool calls that wait for a person or a browser, and the turn that follows their answers."""

from collections.abc import Callable
from typing import Any

from django.core.exceptions import PermissionDenied
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.models import Conversation, Status, Submission, ToolCall
from agents_app.models.leases import failure
from agents_app.models.submission import Action
from agents_app.models.tool_call import AWAITING_ANSWER, CallStatus
from agents_app.runtime.conversations.events import emit
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.runtime.definitions.agents import AgentLike, agent_at
from agents_app.runtime.process import dispatch
from agents_app.wire.messages import new_id
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json, json_copy

NOT_RUN = "The turn ended before this call ran."
OUTCOME_UNKNOWN = "The call was interrupted, and its outcome is unknown. It may or may not have taken effect."
CLIENT_FAILED = "It failed."
EXPIRED = "Nobody answered in time."


def answer_approval(
    agent: AgentLike, call_id: str, approved: bool, *, user: Any, auto_continue: bool = True
) -> bool:
    """Returns False if the call is not awaiting approval. `user` is None only for the site's own code."""

    def decide(call: ToolCall) -> Json:
        if call.permission and user is not None and not user.has_perm(call.permission):
            raise PermissionDenied(_("You may not answer this request."))
        if approved and is_self_approval(call, user):
            raise PermissionDenied(_("This is your own request, so someone else must approve it."))
        return {"status": CallStatus.READY if approved else CallStatus.DENIED, "approved": approved}

    return _answer(agent, call_id, CallStatus.NEEDS_APPROVAL, decide, user, auto_continue)


def is_self_approval(call: ToolCall, user: Any) -> bool:
    """Whether the tool forbids self-approval, and the call is from this user's turn or conversation."""
    if call.allow_self_approval or user is None:
        return False
    # Someone who is not signed in cannot be told from the sender.
    if user.pk in (None, call.submission.user_id) or is_owner(call.conversation, user):
        return True
    return agent_at(call.conversation.address)._is_sender(call.submission, user)


def is_owner(conversation: Conversation | None, user: Any) -> bool:
    owner = conversation.find_owner_id() if conversation else None
    return owner is not None and owner == user.pk


def answer_call(agent: AgentLike, call_id: str, result: Json, *, user: Any, auto_continue: bool) -> bool:
    """Record a browser's result for a client tool, from a frame or a part with `state` and `output`."""
    failed = result.get("state") == "output-error"
    output = str(result.get("errorText") or CLIENT_FAILED) if failed else result.get("output")
    outcome = {
        "status": CallStatus.FAILED if failed else CallStatus.DONE,
        "output": json_copy(output, "A tool's result", max_bytes=conf().MAX_MESSAGE_BYTES),
    }
    return _answer(agent, call_id, CallStatus.NEEDS_RESULT, lambda call: outcome, user, auto_continue)


def expire(call_pk: int) -> None:
    """Deny a pending call whose time is up. Call it in a transaction.

    A locked conversation is left for the next sweep, because the sweep must not wait.
    """

    def deny(call: ToolCall) -> Json:
        return {
            "status": CallStatus.DENIED,
            "approved": False if call.needs_approval else None,
            "error": EXPIRED,
        }

    for call in ToolCall.objects.expired().filter(pk=call_pk).select_related("conversation"):
        if Conversation.objects.locked(skip_locked=True).filter(pk=call.conversation_id).values_list("pk"):
            _answer(agent_at(call.conversation.address), call.call_id, call.status, deny, None, True)


def force_expire(call_pk: int, error: Exception) -> None:
    """Deny a pending call whose row is too corrupt for `expire`."""
    rows = ToolCall.objects.expired().filter(pk=call_pk)
    rows.update(status=CallStatus.DENIED, expires_at=None, holds_reply=False, **failure(error))


def _answer(
    agent: AgentLike,
    call_id: str,
    pending_status: str,
    decide: Callable[[ToolCall], Json],
    user: Any,
    auto_continue: bool,
) -> bool:
    if not Conversation.objects.at(agent._address).exists():
        return False
    with change_conversation(agent) as conversation:
        call = conversation.tool_calls.filter(call_id=call_id, status=pending_status).first()
        if call is None:
            return False
        who = user if getattr(user, "pk", None) is not None else None
        call.move_to(**decide(call), answered_by=who, answered_at=timezone.now(), auto_continue=auto_continue)
        # A turn that is still writing the message picks the answer up as it ends.
        if not conversation.submissions.running().filter(reply_id=call.message_id).exists():
            update_stored_message(conversation, call)
            continue_if_answered(conversation, call.message_id)
        if pending_status == CallStatus.NEEDS_APPROVAL:
            emit("approval_answered", agent, call)
        return True


def update_stored_message(conversation: Conversation, call: ToolCall) -> None:
    """Bring the call's part, in a stored message, up to date."""
    for row in conversation.messages.filter(message_id=call.message_id, role="assistant"):
        reply = Reply(row.message_id, row.data)
        if chunks := call.chunks_missing_from(reply):
            for chunk in chunks:
                reply.apply(chunk)
            row.data, row.answered_version = reply.message, conversation.bump_version()
            row.save(update_fields=["data", "answered_version"])


def continue_if_answered(conversation: Conversation, message_id: str) -> None:
    """Once all of a message's pending calls are answered, queue the turn that continues its reply."""
    calls = conversation.tool_calls.all_answered(message_id)
    if calls and max(calls, key=lambda call: call.answered_at or call.created_at).auto_continue:
        queue_continuation(conversation, calls, new_id())


def queue_continuation(conversation: Conversation, calls: list[ToolCall], request_id: str) -> Submission:
    ToolCall.objects.filter(pk__in=[call.pk for call in calls]).update(holds_reply=False)
    calling_turn = calls[-1].submission
    dispatch.notify(dispatch.Queue(conversation.pk), urgent=calling_turn.typed)
    conversation.bump_version()
    return Submission.objects.create(
        conversation=conversation,
        submission_id=new_id(),
        request_id=request_id,
        action=Action.ANSWER,
        target=calls[-1].message_id,
        source=calling_turn.source,
        typed=calling_turn.typed,
        user_id=calling_turn.user_id,
        body=calling_turn.body,
        language=calling_turn.language,
        depth=calling_turn.depth,
        origin_turn=calling_turn.pk,
        trace_context=calling_turn.trace_context,
    )


def close_calls(
    conversation: Conversation, submission: Submission, reply: Reply, calls: list[ToolCall]
) -> list[Json]:
    """Fail the calls that an ending turn cuts short, and return the chunks that its reply lacks."""
    chunks: list[Json] = []
    for call in calls:
        if submission.status != Status.COMPLETED:
            _fail_unfinished(call, own=call.submission_id == submission.pk)
        if call.message_id == submission.reply_id:
            chunks += call.chunks_missing_from(reply)
        else:
            update_stored_message(conversation, call)
    return chunks


def _fail_unfinished(call: ToolCall, *, own: bool) -> None:
    if call.status == CallStatus.RUNNING:
        call.move_to(CallStatus.FAILED, output=OUTCOME_UNKNOWN, holds_reply=False)
    elif call.status == CallStatus.READY or (own and call.status in AWAITING_ANSWER):
        # The error tells whoever approved the call that nothing came of it.
        error = NOT_RUN if call.approved else ""
        call.move_to(CallStatus.FAILED, output=NOT_RUN, error=error, holds_reply=False)
