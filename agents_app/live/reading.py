"""Reads what has happened to a conversation since a watcher last looked, as of one instant."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast, Left
from django.utils import timezone

from agents_app.live.call_details import with_details
from agents_app.models import Conversation, Message, Status, Submission, prepared
from agents_app.models.conversation import Address
from agents_app.models.message import MessageQuerySet
from agents_app.models.submission import SubmissionQuerySet, public_error
from agents_app.runtime.conversations import client_history
from agents_app.runtime.conversations.client_history import Entry
from agents_app.runtime.process import db
from agents_app.wire.messages import is_internal
from agents_app.wire.text import Json, dumps

HEAD = 2**16
"""Only this much of each message is read in bulk, so that few large ones are in memory at once."""
MAX_ENDINGS = 100


@dataclass(frozen=True)
class Transcript:
    """What clients may see of the history, and then the sends that wait for their turn."""

    stored: list[Entry] = field(default_factory=list)
    waiting: list[Entry] = field(default_factory=list)
    older: bool = False
    """Whether there was no room for all that was read."""

    def fitting(self, *reply: Entry, for_widget: bool = False) -> tuple[list[Entry], bool]:
        """The entries that fit the size limit. A streaming reply goes before any waiting sends."""
        stored = self.stored if for_widget else [entry for entry in self.stored if not entry.internal]
        entries, older = client_history.fitting(reversed([*stored, *reply, *self.waiting]))
        return entries, older or self.older


@dataclass(kw_only=True)
class Stream:
    """A turn that has begun."""

    version: int
    pk: int
    request_id: str
    reply_id: str
    continuation: bool = False
    interrupted_at: int | None = None
    bodies: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Ending:
    request_id: str
    status: str
    error: str
    message_ids: list[str]
    stream: Stream | None
    version: int | None = None


@dataclass(frozen=True, kw_only=True)
class OpenTurn:
    """The turn that is running, or else the next one."""

    request_id: str
    typed: bool
    has_begun: bool
    model_retry_in: float


class Cursor(NamedTuple):
    conversation: int | None = None
    version: int = 0
    stream: int | None = None
    chunks: int = 0


@dataclass(kw_only=True)
class Update:
    conversation: int | None = None
    version: int = 0
    has_owner: bool = False
    """Only known if the conversation was read."""
    endings: list[Ending] = field(default_factory=list)
    stream: Stream | None = None
    chunks: int = 0
    """How many chunks the stream had at this instant."""
    queued: str | None = None
    turn: OpenTurn | None = None
    failed: str | None = None
    """The request id of the last turn, if it failed and nothing has followed."""
    handed_over: bool | None = None
    """None if it was not read, and so has not changed."""
    cleared: int = 0
    history_changed: bool = False
    transcript: Transcript = field(default_factory=Transcript)
    answered: list[Entry] = field(default_factory=list)
    state_version: int = 0
    state: Json | None = None

    def state_or(self, initial: Any) -> Any:
        return self.state["value"] if self.state else initial


def read_update(
    address: Address, since: Cursor | None, *, last: int | None, in_full: bool, for_widget: bool = False
) -> Update:
    """Of the stream that `since` is in, only the new chunks are read. `last` limits the transcript."""
    with db.snapshot():
        conversation = next(iter(_conversation_at(*address)), None)
        if conversation is None:
            return Update()
        if since is None or since.conversation not in (None, conversation.pk):
            since = Cursor(conversation.pk, conversation.version)
        update = Update(conversation=conversation.pk, version=conversation.version)
        update.has_owner = conversation.owner_id is not None
        update.handed_over = conversation.is_handed_over
        _read_turns(conversation, since, update)
        if conversation.cleared_version > since.version:
            update.cleared = conversation.cleared_version
        # A client's copy of a reply that was cut short may lack its end.
        cut_short = any(ending.stream and ending.status != Status.COMPLETED for ending in update.endings)
        update.history_changed = conversation.history_version > since.version or cut_short
        if in_full or update.history_changed:
            update.transcript = read_transcript(
                conversation, last=last, idle=not (update.stream or update.queued), for_widget=for_widget
            )
        if not update.history_changed and conversation.version > since.version:
            answered = list(_entries(_answered(conversation.pk, since.version)))[::-1]
            update.answered = with_details(conversation.pk, answered) if for_widget else answered
        if in_full or conversation.state_version > since.version:
            update.state_version, update.state = conversation.state_version, conversation.state
        if in_full and not (update.stream or update.queued):
            update.failed = _last_failure(conversation)
        return update


def read_transcript(
    conversation: Conversation,
    *,
    last: int | None = None,
    before: str | None = None,
    idle: bool = False,
    for_widget: bool = False,
) -> Transcript:
    if last == 0:
        return Transcript()
    if before is not None:
        messages = conversation.messages.all()
        earlier = messages.filter(pk__lt=messages.filter(message_id=before).values("pk"))
        rows = list(_newest_first(earlier, for_widget=for_widget)[:last])
    else:
        rows = _latest(conversation.pk, count=last, for_widget=for_widget)
    stored, older = client_history.fitting(_entries(rows))
    if for_widget:
        stored = with_details(conversation.pk, stored)
    if idle or before is not None or not (sends := _waiting_sends(conversation.pk)):
        return Transcript(stored, older=older)
    known = {entry.message_id for entry in stored}
    waiting = [m for messages in sends for m in messages if m["id"] not in known and not is_internal(m)]
    return Transcript(stored, [client_history.entry(m["id"], dumps(m), True) for m in waiting], older)


def _entries(rows: list[Any]) -> Iterator[Entry]:
    for pk, message_id, head, typed, internal, outcome in rows:
        if internal:
            text = dumps({"id": message_id, "role": "system", "parts": []})
        else:
            text = head if len(head) < HEAD else _whole(pk)[0]
        entry = client_history.entry(message_id, text, typed)
        yield entry._replace(outcome=outcome, internal=internal) if outcome else entry


def ended_between(address: Address, since: int, until: int) -> list[tuple[str, str]]:
    """The request id and status of the turns that ended between two versions, oldest first."""
    turns = Submission.objects.filter(**address.filter, ended_version__gt=since, ended_version__lte=until)
    return list(turns.order_by("-ended_version").values_list("request_id", "status")[:MAX_ENDINGS])[::-1]


def _read_turns(conversation: Conversation, since: Cursor, update: Update) -> None:
    if conversation.version > since.version:
        for turn in _ended(conversation.pk, since.version):
            ending = Ending(
                request_id=turn.request_id,
                status=turn.status,
                error=public_error(turn.error),
                message_ids=turn.typed_message_ids,
                stream=_stream(turn, since),
                version=turn.ended_version,
            )
            update.endings.append(ending)
    for turn in _next_up(conversation.pk):
        update.stream = _stream(turn, since)
        update.queued = None if update.stream else turn.request_id
        wait = (turn.model_retry_at - timezone.now()).total_seconds() if turn.model_retry_at else 0
        update.turn = OpenTurn(
            request_id=turn.request_id,
            typed=turn.typed,
            has_begun=turn.has_begun,
            model_retry_in=max(wait, 0),
        )


def _stream(turn: Submission, since: Cursor) -> Stream | None:
    if turn.started_version is None:
        return None
    return Stream(
        version=turn.started_version,
        pk=turn.pk,
        request_id=turn.request_id,
        reply_id=turn.reply_id,
        continuation=turn.continuation,
        interrupted_at=turn.interrupted_at_chunk,
        bodies=turn.chunk_bodies(since.chunks if turn.started_version == since.stream else 0),
    )


def _last_failure(conversation: Conversation) -> str | None:
    last = _last_run(conversation.pk, conversation.cleared_version)
    return next((request_id for request_id, status in last if status == Status.ERROR), None)


@prepared.select
def _conversation_at(agent: str, name: str) -> QuerySet[Conversation]:
    return Conversation.objects.at(Address(agent, name))


def _newest_first(messages: MessageQuerySet, *, for_widget: bool = False) -> QuerySet[Message, Any]:
    head = Left(Cast("data", TextField()), HEAD)
    shown = (
        messages.filter(Q(internal=False) | Q(outcome__isnull=False)) if for_widget else messages.visible()
    )
    return shown.order_by("-pk").values_list("pk", "message_id", head, "typed", "internal", "outcome")


@prepared.select
def _whole(pk: int) -> QuerySet[Message, str]:
    return Message.objects.filter(pk=pk).values_list(Cast("data", TextField()), flat=True)


@prepared.select
def _latest(conversation: int, *, count: int | None, for_widget: bool) -> QuerySet[Message, Any]:
    return _newest_first(Message.objects.filter(conversation=conversation), for_widget=for_widget)[:count]


@prepared.select
def _answered(conversation: int, version: int) -> QuerySet[Message, Any]:
    return _newest_first(Message.objects.filter(conversation=conversation, answered_version__gt=version))


def _turns(conversation: int) -> SubmissionQuerySet:
    return Submission.objects.filter(conversation=conversation)


_OF_A_STREAM = ("request_id", "reply_id", "continuation", "started_version", "interrupted_at_chunk")


@prepared.select
def _ended(conversation: int, version: int) -> SubmissionQuerySet:
    ended = _turns(conversation).filter(ended_version__gt=version).order_by("ended_version", "pk")
    return ended.only(*_OF_A_STREAM, "status", "error", "typed", "messages", "ended_version")


@prepared.select
def _next_up(conversation: int) -> SubmissionQuerySet:
    return _turns(conversation).next_up().only(*_OF_A_STREAM, "typed", "model_retry_at")


@prepared.select
def _waiting_sends(conversation: int) -> QuerySet[Submission, list[Json]]:
    return _turns(conversation).waiting_sends().values_list("messages", flat=True)


@prepared.select
def _last_run(conversation: int, version: int) -> QuerySet[Submission, tuple[str, str]]:
    ran = _turns(conversation).filter(ended_version__gt=version).exclude(started_version=None)
    return ran.order_by("-ended_version").values_list("request_id", "status")[:1]
