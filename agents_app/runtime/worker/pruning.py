"""Deletes what has outlived its `KEEP_` setting. The history is never pruned here."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings as django_settings
from django.db.models import Exists, OuterRef, Q, QuerySet

from agents_app.conf import conf
from agents_app.models import (
    Broadcast,
    ChunkBatch,
    Conversation,
    Fiber,
    Process,
    RateCount,
    RateLimit,
    ReceivedEmail,
    Status,
    Submission,
    ToolCall,
    TurnStep,
    Usage,
    UsageSubtotal,
    VisitorEvent,
    visitor_event,
)
from agents_app.models.base import from_now
from agents_app.models.fiber import Kind
from agents_app.models.leases import IS_OPEN
from agents_app.models.message import BATCH
from agents_app.models.tool_call import UNFINISHED
from agents_app.runtime.conversations import feedback, limits
from agents_app.runtime.definitions import budgets
from agents_app.runtime.process import clock, db

DAY = 24 * 3600


def prune() -> bool:
    """One batch of each kind. Returns whether more may be left."""
    return sum(_delete(rows) for rows in _expired(clock.now())) > 0


def _expired(now: datetime) -> Iterator[QuerySet[Any]]:
    settings = conf()
    if settings.KEEP_CHUNKS:
        # The table has no column to find the expired ones by, so only the oldest are looked at. Those of a
        # turn that began in time to expire, but did not end, are passed over: expired ones may follow them.
        ended = Q(submission__finished_at__lt=now - settings.KEEP_CHUNKS)
        recent = Q(submission__created_at__gte=now - settings.KEEP_CHUNKS)
        oldest = ChunkBatch.objects.filter(ended | recent).order_by("pk").values("pk")[: BATCH * 4]
        yield ChunkBatch.objects.filter(ended, pk__in=oldest)
        yield TurnStep.objects.filter(ended)
    if settings.KEEP_SUBMISSIONS:
        unfinished_calls = ToolCall.objects.filter(Q(status__in=UNFINISHED), submission=OuterRef("pk"))
        turns = Submission.objects.finished_before(now - settings.KEEP_SUBMISSIONS)
        yield turns.filter(~Exists(unfinished_calls), ~_started_by_unfinished_fiber(), ~_handed_over())
    if settings.KEEP_FIBERS:
        fibers = Fiber.objects.finished_before(now - settings.KEEP_FIBERS)
        yield fibers.filter(~Q(status=Status.INTERRUPTED), ~_started_by_unfinished_fiber())
    if settings.KEEP_EMAILS:
        unhandled = Fiber.objects.open().filter(conversation=OuterRef("conversation"), lane=Kind.EMAIL)
        emails = ReceivedEmail.objects.filter(received_at__lt=now - settings.KEEP_EMAILS)
        yield emails.filter(~Exists(unhandled), ~_handed_over())
    if settings.KEEP_USAGE:
        yield Usage.objects.filter(created_at__lt=now - settings.KEEP_USAGE)
    yield UsageSubtotal.objects.filter(since__lt=budgets.start_of("month"))
    # Those of a turn that version 0.1.0 deleted during a deploy.
    yield TurnStep.objects.filter(~Exists(Submission.objects.filter(pk=OuterRef("submission"))))
    yield feedback.orphans()
    yield RateCount.objects.filter(minute__lt=limits.this_minute() - 1)
    yield from _expired_visitor_events(now)
    idle = RateLimit.objects.filter(backlog=None, active_until__lt=from_now(-DAY))
    yield idle.filter(requests_until__lt=time.time() - DAY)
    yield Broadcast.objects.stale()
    yield Process.objects.filter(seen_at__lt=from_now(-DAY))


def _expired_visitor_events(now: datetime) -> Iterator[QuerySet[Any]]:
    """An ending is needed for as long as a copy of the cookie is valid, and the rest for the rate limits."""
    for kind in visitor_event.Kind:
        seconds = django_settings.SESSION_COOKIE_AGE if kind == visitor_event.Kind.END else 3600
        yield VisitorEvent.objects.filter(kind=kind, created_at__lt=now - timedelta(seconds=seconds))


def _started_by_unfinished_fiber() -> Exists:
    """Rows that an unfinished fiber started are kept: it must find them when it runs again."""
    return Exists(Fiber.objects.filter(IS_OPEN | Q(status=Status.INTERRUPTED), pk=OuterRef("origin_fiber")))


def _handed_over() -> Exists:
    """Such a conversation's turns say what is unanswered, and its mail says where a reply goes."""
    return Exists(Conversation.objects.handed_over().filter(pk=OuterRef("conversation")))


def _delete(rows: QuerySet[Any]) -> bool:
    def delete(pks: list[int]) -> int:
        # Chosen anew, since a row may have been retried meanwhile, or be another runner's to delete.
        free = rows.filter(pk__in=pks).select_for_update(skip_locked=True, of=["self"])
        pks = list(free.values_list("pk", flat=True))
        rows.model.objects.filter(pk__in=pks).only("pk").delete()
        return len(pks)

    found = list(rows.values_list("pk", flat=True)[:BATCH])
    return bool(found) and db.transact(delete, found) == BATCH
