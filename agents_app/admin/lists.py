"""Paging and filters that never read a whole table just to count it or to list its choices."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from agents_app.models import Conversation, Status, Submission, Usage
from agents_app.runtime.definitions import agents
from agents_app.wire.text import plain

MAX_LISTED = 10_000


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by().values("pk")[:MAX_LISTED].count())

    @property
    def is_capped(self) -> bool:
        return self.count == MAX_LISTED


class AgentFilter(admin.SimpleListFilter):
    title = _("agent")
    parameter_name = "agent"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(slug, slug) for slug in sorted(agents.classes)]

    def queryset(self, request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
        if not (slug := plain(self.value() or "")):
            return rows
        if rows.model is Usage:
            return rows.filter(Q(conversation__agent=slug) | Q(erased_agent=slug))
        return rows.filter(
            **{"agent" if issubclass(rows.model, Conversation) else "conversation__agent": slug}
        )


class StatusFilter(admin.SimpleListFilter):
    title = _("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        never = Status.INTERRUPTED if model_admin.model is Submission else None
        return [("open", _("Open")), *((s.value, capfirst(s.label)) for s in Status if s != never)]

    def queryset(self, request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
        if not (status := self.value()):
            return rows
        # Saying whether it has finished lets the database use a partial index.
        rows = rows.filter(finished_at__isnull=status in ("open", Status.PENDING, Status.RUNNING))
        return rows if status == "open" else rows.filter(status=plain(status))


class PresetFilter(admin.SimpleListFilter):
    """A filter with no "All" of its own, which starts at `default`."""

    default: str

    def value(self) -> str:
        chosen = super().value()
        return chosen if chosen and chosen in dict(self.lookup_choices) else self.default

    def choices(self, changelist: Any) -> Iterator[Any]:
        return iter(list(super().choices(changelist))[1:])
