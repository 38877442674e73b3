"""Limits on size, pending work and rate. They are counted in the database, so they hold across processes."""

import time
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.db.models.lookups import LessThan
from django.utils import timezone
from django.utils.text import format_lazy
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.exceptions import LimitReached
from agents_app.models import (
    Conversation,
    Fiber,
    Message,
    RateCount,
    Source,
    Submission,
    VisitorEvent,
    prepared,
    visitor_event,
)
from agents_app.models.conversation import Address
from agents_app.models.fiber import Kind
from agents_app.runtime.definitions.visitors import Visitor
from agents_app.runtime.execution import context
from agents_app.wire.text import Json, check_size, dumps, size_of

# Far below MAX_PENDING_TURNS, so that clients cannot use up the queue that server code needs.
MAX_WAITING_SENDS = 100
RETRY_AFTER_SECONDS = 60

_UNLIMITED_KINDS = (
    Kind.RECOVERY,
    Kind.DELIVERY,
)  # Work that follows from already accepted work is never refused.


def admit_messages(address: Address, messages: list[Json]) -> None:
    """Check the size of messages from server code. A stored message may be passed back at any size."""
    limit, run = conf().MAX_MESSAGE_BYTES, context.current_run()
    # The mail or post was already accepted, with its files.
    if run and run.source in (Source.EMAIL, Source.MESSENGER):
        limit += conf().MAX_EMAIL_BYTES
    for message in messages:
        if size_of(text := dumps(message)) > limit:
            stored = Message.objects.filter(**address.filter, message_id=message["id"])
            if stored.history() != [message]:
                check_size(text, "A message", limit)


def admit_turn(conversation_pk: int) -> None:
    if _has_open(conversation_pk, Submission, conf().MAX_PENDING_TURNS):
        raise LimitReached(
            f"The conversation has {conf().MAX_PENDING_TURNS:,} turns waiting, which is the limit."
        )


def admit_fiber(conversation_pk: int, kind: str) -> None:
    limit = conf().MAX_PENDING_FIBERS
    if kind not in _UNLIMITED_KINDS and _has_open(conversation_pk, Fiber, limit):
        raise LimitReached(f"The conversation has {limit:,} fibers waiting, which is the limit.")


def most_open(model: type[Submission | Fiber]) -> int:
    return conf().MAX_PENDING_TURNS if model is Submission else conf().MAX_PENDING_FIBERS


def conversation_with_room(agent: str, name: str, *, model: Any, limit: int) -> QuerySet[Any, Any]:
    """Its pk, unless `_has_open` would be true. For `prepared.insert_under`."""
    rows = _open_in(OuterRef("pk"), model).values("pk")
    first, last = (Subquery(rows.order_by(order)[:1]) for order in ("pk", "-pk"))
    has_room = Q(LessThan(Coalesce(last - first + 1, 0), limit)) | ~Exists(rows[limit - 1 :])
    return Conversation.objects.at(Address(agent, name)).filter(has_room).values("pk")


def admit_send(conversation: Conversation, user: Any, queue: list[Submission]) -> None:
    """Check a client's send, under the conversation's lock. The count is saved when the lock ends."""
    is_full = queue and _has_open(conversation.pk, Submission, conf().MAX_PENDING_TURNS)
    if is_full or sum(turn.typed for turn in queue) >= MAX_WAITING_SENDS:
        raise LimitReached(_("Too many messages are waiting for a reply. Wait for some to be answered."))
    if (minute := this_minute()) > conversation.sends_minute:
        conversation.sends_minute, conversation.sends = minute, 0
    conversation.sends += 1
    if (limit := conf().MAX_SENDS_PER_MINUTE) and conversation.sends > limit:
        raise too_fast(limit)
    if user.is_authenticated:
        _limit_rate(user, Submission, "user")
    elif isinstance(user, Visitor):
        _admit_visitor(user, visitor_event.Kind.SEND)


def admit_conversation(user: Any) -> None:
    if user.is_authenticated:
        _limit_rate(user, Conversation, "owner")
    elif isinstance(user, Visitor):
        _admit_visitor(user, visitor_event.Kind.CREATE)


def admit_new_chat(user: Any) -> None:
    """Call it in the transaction that creates the conversation."""
    _count("create", user, _("You are starting chats too fast. Wait a moment."))


def admit_deletion(user: Any, conversation: Conversation) -> None:
    """Its turns count towards its user's rate for a minute, so deleting it must not be a way around that."""
    recent = conversation.submissions.filter(created_at__gt=timezone.now() - timedelta(minutes=1))
    if user.is_authenticated and recent.filter(typed=True).exists():
        _count("delete", user, _("You are deleting chats too fast. Wait a moment."))


def _count(action: str, user: Any, refusal: object) -> None:
    key = f"{action} visitor {user.key}" if isinstance(user, Visitor) else f"{action} user {user.pk}"
    if (limit := conf().MAX_NEW_CHATS_PER_MINUTE) and not RateCount.objects.take(key, this_minute(), limit):
        raise LimitReached(refusal)


def too_fast(limit: int) -> LimitReached:
    # Lazy, since the sender's language is not active on the database's threads.
    text = _("You are sending too fast: the limit is {limit} a minute. Wait a moment.")
    return LimitReached(format_lazy(text, limit=limit))


def this_minute() -> int:
    return int(time.time() // 60)


def _limit_rate(user: Any, model: type[Submission | Conversation], field: str) -> None:
    since, limit = timezone.now() - timedelta(minutes=1), conf().MAX_USER_SENDS_PER_MINUTE
    if limit and _nth_recent(user, since, model=model, field=field, n=limit):
        raise too_fast(limit)


def _admit_visitor(visitor: Visitor, kind: str) -> None:
    """A new session costs nothing, so the visitor's network has a limit too."""
    now, limit = timezone.now(), conf().MAX_VISITOR_SENDS_PER_MINUTE
    if limit and _nth_event(visitor.key, now - timedelta(minutes=1), field="visitor", kind=kind, n=limit):
        raise too_fast(limit)
    limit = conf().MAX_IP_SENDS_PER_HOUR
    if limit and _nth_event(visitor.network, now - timedelta(hours=1), field="network", kind=kind, n=limit):
        raise LimitReached(_("Too many messages have come from your network. Sign in, or try again later."))
    prepared.insert(VisitorEvent(kind=kind, visitor=visitor.key, network=visitor.network))


@prepared.select
def _nth_event(who: str, since: datetime, *, field: str, kind: str, n: int) -> QuerySet[Any, Any]:
    rows = VisitorEvent.objects.filter(**{field: who}, kind=kind, created_at__gt=since)
    return rows.values_list("pk")[n - 1 : n]


def _has_open(conversation_pk: int, model: type[Submission | Fiber], count: int) -> bool:
    """Whether at least `count` rows are open. They are only counted if their range of ids is that wide."""
    may_have = any(last - first + 1 >= count for first, last in _open_ids(conversation_pk, model=model))
    return may_have and bool(_nth_open(conversation_pk, model=model, n=count))


def _open_in(conversation: Any, model: type[Submission | Fiber]) -> QuerySet[Any]:
    return model.objects.open().filter(conversation=conversation, id__gt=0)  # As `agents_fiber_open` asks.


@prepared.select
def _open_ids(conversation: int, *, model: type[Submission | Fiber]) -> QuerySet[Any, Any]:
    rows = _open_in(conversation, model)
    return rows.order_by("pk").values_list("pk", Subquery(rows.order_by("-pk").values("pk")[:1]))[:1]


@prepared.select
def _nth_open(conversation: int, *, model: type[Submission | Fiber], n: int) -> QuerySet[Any, Any]:
    return _open_in(conversation, model).order_by("pk").values_list("pk")[n - 1 : n]


@prepared.select
def _nth_recent(user: Any, since: datetime, *, model: Any, field: str, n: int) -> QuerySet[Any, Any]:
    rows: QuerySet[Any] = model.objects.filter(**{field: user}, created_at__gt=since)
    return rows.order_by().values_list("pk")[n - 1 : n]
