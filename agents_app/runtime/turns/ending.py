"""How a turn ends. Whoever holds the conversation's lock may end one, not only the runner that has it."""

from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Exists, Q, QuerySet
from django.utils import timezone

from agents_app.exceptions import IncompleteReply
from agents_app.models import ChunkBatch, Conversation, Fiber, Status, Submission, ToolCall, prepared
from agents_app.models.fiber import Kind
from agents_app.models.leases import failure
from agents_app.models.submission import Action
from agents_app.models.tool_call import calls_concerning
from agents_app.runtime.conversations import history
from agents_app.runtime.conversations.events import emit, emit_all
from agents_app.runtime.conversations.locking import change_conversation, lock_conversation
from agents_app.runtime.definitions.agents import AgentLike, agent_at
from agents_app.runtime.execution import bus, heartbeat, lease_expiry
from agents_app.runtime.files import transfers
from agents_app.runtime.process import db, dispatch
from agents_app.runtime.tools import pending_calls
from agents_app.runtime.turns import metering, outcomes
from agents_app.telemetry import work
from agents_app.wire.messages import is_tool
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json, dumps


class Written(NamedTuple):
    """A finished attempt's reply, kept in memory so that the chunk log need not be read again."""

    message: Json
    stored: int
    unstored: list[str]
    finish_reason: str
    may_have_calls: bool


def complete(agent: AgentLike, conversation: Conversation, submission: Submission, written: Written) -> None:
    """End a successful turn. This process's watchers get an event that saves them a query too."""
    stream = submission.started_version
    assert stream is not None
    nothing_else_changed = conversation.version == stream
    outcome = {**failure(""), "finish_reason": written.finish_reason, "reply": written.message}
    submission.finish(Status.COMPLETED, ended_version=conversation.bump_version(), waits_for=None, **outcome)
    reply = Reply(submission.reply_id, written.message)
    calls = calls_concerning(submission) if written.may_have_calls else []
    last = _store_reply(agent, conversation, submission, reply, calls, written.stored, written.unstored)
    outcomes.record(conversation, submission)
    _record_hook(agent, submission)
    db.after_commit(lambda: bus.deliver(conversation.address, bus.Chunks(stream, written.stored, last)))
    if not _notify_next(agent, conversation, submission) and nothing_else_changed and submission.reply:
        event = bus.Completed(
            stream, written.stored + len(last), conversation.version, submission.typed_message_ids
        )
        db.after_commit(lambda: bus.deliver(conversation.address, event))


def end(
    agent: AgentLike,
    conversation: Conversation,
    submission: Submission,
    status: Status,
    *,
    cause: BaseException | str = "",
    keep_reply: bool = True,
) -> None:
    """End a turn early: store its reply and outcome, queue `on_chat_response`, and start the next turn."""
    token = submission.lease_token
    outcome = {
        **failure(cause),
        "finish_reason": cause.finish_reason if isinstance(cause, IncompleteReply) else "",
    }
    # Revoke the lease first. That waits for any batch being committed, and then the log cannot grow.
    submission.finish(status, ended_version=conversation.bump_version(), waits_for=None, **outcome)
    if submission.has_begun:
        bodies = submission.chunk_bodies()
        metering.settle_cut_off(submission, bodies)
        reply = Reply(submission.reply_id, submission.base).replay(bodies)
        calls = calls_concerning(submission)
        _store_reply(agent, conversation, submission, reply, calls, len(bodies), [], keep=keep_reply)
        outcomes.record(conversation, submission)
        _record_hook(agent, submission)
    elif submission.action == Action.ANSWER:
        reply = Reply(submission.reply_id)
        pending_calls.close_calls(conversation, submission, reply, calls_concerning(submission))
    elif submission.typed:
        if submission.overlapping and status == Status.ABORTED:  # Only the newest send was cancelled.
            history.store(agent, conversation, submission.messages[:-1], typed=True)
        conversation.bump_version("history")  # Clients were shown its messages while it waited.
    db.after_commit(lambda: heartbeat.lost(token))
    _notify_next(agent, conversation, submission)


def fail_unclaimable(conversation_pk: int, error: Exception) -> None:
    """Fail the turn that cannot even be claimed, touching none of the JSON that may be the cause."""
    with lock_conversation(conversation_pk) as conversation:
        ready = conversation.submissions.ready().defer("messages", "base", "body", "metadata", "reply")
        if (submission := ready.select_for_update().first()) and lease_expiry.may_claim(submission):
            agent, version = agent_at(conversation.address), conversation.bump_version("history")
            submission.finish(Status.ERROR, ended_version=version, reply=None, **failure(error))
            if submission.has_begun:
                outcomes.record(conversation, submission)
                _record_hook(agent, submission)
            _notify_next(agent, conversation, submission)


def _notify_next(agent: AgentLike, conversation: Conversation, submission: Submission) -> bool:
    """Returns whether another turn is waiting."""
    emit("turn_finished", agent, submission)
    if waiting := _most_urgent(conversation.pk):
        dispatch.notify(dispatch.Queue(conversation.pk), urgent=waiting[0])
    return bool(waiting)


@prepared.select
def _most_urgent(conversation: int) -> QuerySet[Submission, bool]:
    turns = Submission.objects.filter(conversation=conversation)
    return turns.open().order_by("pk").values_list(Exists(turns.live()), flat=True)[:1]


def cancel(agent: AgentLike, submission_id: str, reason: str | None = None) -> bool:
    with db.atomic():
        pk = Conversation.objects.pk_at(agent._address)
        if pk is None:
            return False
        with lock_conversation(pk) as conversation:
            submission = conversation.submissions.named(submission_id)
            if submission is None or not submission.is_open:
                return False
            end(agent, conversation, _locked_row(submission), Status.ABORTED, cause=reason or "")
            return True


def clear(agent: AgentLike) -> int:
    """Returns the version at which the history was cleared, or 0 if there is no conversation."""
    if not Conversation.objects.at(agent._address).exists():
        return 0
    with change_conversation(agent) as conversation:
        turns, cause = conversation.submissions, "The history was cleared."
        # These have no reply, calls or holder to deal with, and there may be thousands.
        only_waiting = Q(started_version=None, lease_token=None) & ~Q(action=Action.ANSWER)
        for submission in turns.open().exclude(only_waiting).select_for_update().order_by("pk"):
            status = Status.ABORTED if submission.has_begun else Status.SKIPPED
            end(agent, conversation, submission, status, cause=cause, keep_reply=False)
        skipped = {"status": Status.SKIPPED, "ended_version": conversation.bump_version()}
        if turns.open().filter(only_waiting).update(**skipped, finished_at=timezone.now(), **failure(cause)):
            rows = turns.filter(**skipped).only(
                "conversation", "submission_id", "status", "source", "depth", "trace_context"
            )
            work.finished(rows)
            emit_all("turn_finished", agent, rows.order_by("pk"))
        history.cut(conversation)
        transfers.check_soon(conversation.pk)
        return conversation.bump_version("cleared")


def _locked_row(submission: Submission) -> Submission:
    """Lock and reread the row, because a runner can release its lease without the conversation's lock."""
    return Submission.objects.select_for_update().get(pk=submission.pk)


def _store_reply(
    agent: AgentLike,
    conversation: Conversation,
    submission: Submission,
    reply: Reply,
    calls: list[ToolCall],
    stored: int,
    unstored: list[str],
    *,
    keep: bool = True,
) -> list[str]:
    """Returns the chunks that it adds to the log, which has `stored` already."""
    # The closing chunks go in the log too, so that clients build the same message that is stored.
    last, has_chunks = list(unstored), bool(stored or unstored)
    for chunk in _closing_chunks(conversation, submission, reply, calls):
        reply.apply(chunk)
        if has_chunks:
            last.append(dumps(chunk))
    if last:
        lines, length = "\n".join(last), stored + len(last)
        prepared.insert(prepared.new(ChunkBatch, submission_id=submission.pk, end=length, lines=lines))
    if (kept := reply.message if keep and reply.has_output else None) != submission.reply:
        submission.reply = kept
        prepared.update(Submission, {"id": submission.pk}, reply=kept)
    if submission.reply:
        history.store(agent, conversation, [submission.reply])
        if submission.status == Status.COMPLETED and any(map(is_tool, submission.reply["parts"])):
            pending_calls.continue_if_answered(conversation, submission.reply_id)
    elif has_chunks:
        conversation.bump_version("history")  # Clients began a message that is not kept.
    return last


def _closing_chunks(
    conversation: Conversation, submission: Submission, reply: Reply, calls: list[ToolCall]
) -> Iterator[Json]:
    yield from reply.closing_chunks()
    yield from pending_calls.close_calls(conversation, submission, reply, calls)
    yield from reply.cut_off_calls()


def _record_hook(agent: AgentLike, submission: Submission) -> None:
    if agent._overrides("on_chat_response") and (result := submission.result):
        # A worker of version 0.1 makes its `TurnResult` of the payload, and fails on a field that it lacks.
        payload = dict(vars(result))
        metadata = {"finish_reason": payload.pop("finish_reason")}
        Fiber.objects.create(
            conversation_id=submission.conversation_id,
            kind=Kind.HOOK,
            lane=Kind.HOOK,
            callback="on_chat_response",
            payload=payload,
            metadata=metadata,
            source=submission.source,
            depth=submission.depth,
            origin_turn=submission.pk,
            trace_context=submission.trace_context,
        )
        dispatch.notify(dispatch.Queue(submission.conversation_id, Kind.HOOK))
