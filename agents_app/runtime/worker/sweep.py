"""Finds the work that is due by polling the database, so nothing depends on a notice arriving."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet, Subquery, Value
from django.db.models.functions import Coalesce, Now

from agents_app.conf import conf
from agents_app.models import Fiber, Schedule, Submission, ToolCall, prepared
from agents_app.models.fiber import Kind
from agents_app.runtime.definitions import agents
from agents_app.runtime.process import clock
from agents_app.runtime.process.dispatch import TURNS, Queue
from agents_app.runtime.worker import fairness


@dataclass(frozen=True, kw_only=True)
class Due:
    pages: list[fairness.Page]
    live: list[Queue]
    """Queues that a person is waiting on. They are served before the others."""
    expired_calls: list[int]
    schedules: bool


def find(search: fairness.Search | None, *, live_limit: int, schedules: bool) -> Due:
    """With nothing due, this is one statement. Without a `search`, it looks for no background work."""
    known = list(agents.classes)  # Another runner may have the newer code.
    kinds = set(_kinds_due(clock.now(), schedules=schedules))
    models = [model for model in fairness.MODELS if model.__name__ in kinds]
    return Due(
        pages=[search.page(model, known) for model in models] if search else [],
        live=longest_waiting(known, live_limit, live=True) if models and "live" in kinds else [],
        expired_calls=_expired(known, limit=conf().CONCURRENCY) if "calls" in kinds else [],
        schedules="schedules" in kinds,
    )


@prepared.select
def _kinds_due(now: datetime, *, schedules: bool) -> QuerySet[Any, str]:
    kinds: dict[str, QuerySet[Any]] = {
        model.__name__: model.objects.open().filter(claimable_at__lte=Now()).order_by("claimable_at")
        for model in fairness.MODELS
    }
    kinds["live"] = Submission.objects.live().order_by("conversation")
    kinds["calls"] = ToolCall.objects.expired().order_by("expires_at")
    if schedules:
        kinds["schedules"] = Schedule.objects.due(now)
    first, *others = (
        rows.model.objects.filter(pk=Subquery(rows.values("pk")[:1])).values_list(Value(kind), flat=True)
        for kind, rows in kinds.items()
    )
    return first.union(*others, all=True)  # type: ignore[no-any-return]


def longest_waiting(slugs: list[str], limit: int, *, live: bool = False) -> list[Queue]:
    """The queues that have work for a runner now, whatever their share."""
    due = [
        *((at, pk, TURNS) for at, pk in _ready(slugs, model=Submission, limit=limit, live=live)),
        *_ready(slugs, model=Fiber, limit=limit, live=live),
    ]
    return [Queue(pk, lane) for _, pk, lane in sorted(due)]


def ready_queues_of(conversation_pk: int, lanes: list[str]) -> list[Queue]:
    ready = _ready_lanes([conversation_pk] * len(lanes), lanes)
    if TURNS in lanes and _ready_turn(conversation_pk):
        ready.append(TURNS)
    return [Queue(conversation_pk, lane) for lane in ready]


@prepared.select
def _ready(
    slugs: list[str], *, model: type[Submission | Fiber], limit: int, live: bool
) -> QuerySet[Any, Any]:
    known: Any = model.objects.filter(conversation__agent__in=slugs)
    rows: QuerySet[Any, Any] = known.ready().order_by("claimable_at")
    if live:  # Found from the live turns, and not by reading through all that is due.
        known = known.open().filter(conversation__in=Submission.objects.live().values("conversation"))
        rows = known.ready_among().order_by(Coalesce("claimable_at", "created_at"))
    if model is Submission:
        return rows.values_list("claimable_at", "conversation")[:limit]
    rows = rows.filter(lane=Kind.START) if live else rows
    return rows.values_list("claimable_at", "conversation", "lane")[:limit]


@prepared.select
def _expired(slugs: list[str], *, limit: int) -> QuerySet[ToolCall, int]:
    return (
        ToolCall.objects.expired().filter(conversation__agent__in=slugs).values_list("pk", flat=True)[:limit]
    )


@prepared.select
def _ready_lanes(conversations: list[int], lanes: list[str]) -> QuerySet[Fiber, str]:
    return Fiber.objects.heads_of(conversations, lanes).ready_among().values_list("lane", flat=True)


@prepared.select
def _ready_turn(conversation: int) -> QuerySet[Submission, int]:
    return (
        Submission.objects.filter(conversation=conversation)
        .next_up()
        .ready_among()
        .values_list("pk", flat=True)
    )
