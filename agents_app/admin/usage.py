from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin.base import PartAdmin, conversation_fact
from agents_app.admin.display import dollars, moment, noted, number
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter, PresetFilter
from agents_app.admin.search import Search
from agents_app.models import Submission, Usage
from agents_app.wire.text import Json


class PeriodFilter(PresetFilter):
    title = _("period")
    parameter_name = "days"
    default = "7"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [
            ("1", _("Past 24 hours")),
            ("7", _("Past 7 days")),
            ("30", _("Past 30 days")),
            ("all", _("All")),
        ]

    def queryset(self, request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
        days = self.value()
        return rows if days == "all" else rows.filter(created_at__gte=timezone.now() - timedelta(int(days)))


class UsageAdmin(PartAdmin):
    list_display = ["call", "conversation_link", "tokens_in", "tokens_out", "price"]
    list_display_links = None
    list_filter = [PeriodFilter, AgentFilter, "estimated"]
    ordering = ["-created_at"]
    search_fields = ["model"]
    search_help_text = _("A customer, or a whole conversation name.")
    change_list_template = "admin/agents_app/usage.html"
    tenant_field = "tenant"

    def matching(self, search: Search) -> Q:
        return Q(owner__in=search.users) | search.in_conversation

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        sums = {"sent": Sum("input_tokens"), "got": Sum("output_tokens"), "dollars": Sum("cost")}
        sums.update(read=Sum("cache_read_tokens"), written=Sum("cache_write_tokens"))
        groups = changelist.queryset.order_by().values("provider", "model").annotate(calls=Count("*"), **sums)
        rows = sorted(groups, key=lambda group: -(group["dollars"] or 0))
        changelist.totals = [_total("{provider}:{model}".format(**row), [row]) for row in rows]
        if len(rows) > 1:
            changelist.totals.append(_total(gettext("Total"), rows))
        return changelist

    @admin.display(description=_("model call"))
    def call(self, usage: Any) -> str:
        return noted(usage.links.to(Submission, usage.submission_id, moment(usage.created_at)), usage)

    @admin.display(description=_("tokens in"))
    def tokens_in(self, usage: Usage) -> str:
        return _tokens_in(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)

    @admin.display(description=_("tokens out"))
    def tokens_out(self, usage: Usage) -> str:
        return number(usage.output_tokens)

    @admin.display(description=_("cost"))
    def price(self, usage: Usage) -> str:
        return noted(dollars(usage.cost), usage.estimated and gettext("estimated"))

    def describe(self, links: Links, row: Usage) -> Json:
        return {
            "title": str(row),
            "facts": [
                conversation_fact(links, row),
                (_("Asked"), links.to(Submission, row.submission_id, moment(row.created_at))),
                (_("Tokens in"), self.tokens_in(row)),
                (_("Tokens out"), self.tokens_out(row)),
                (_("Cost"), self.price(row)),
            ],
        }


def _total(name: str, groups: list[Json]) -> tuple[str, list[str]]:
    costs = [group["dollars"] for group in groups if group["dollars"] is not None]
    calls, got, *sent = (
        sum(group[key] for group in groups) for key in ("calls", "got", "sent", "read", "written")
    )
    return name, [number(calls), _tokens_in(*sent), number(got), dollars(sum(costs) if costs else None)]


def _tokens_in(total: int, read: int, written: int) -> str:
    cached = [(gettext("%s from cache"), read), (gettext("%s to cache"), written)]
    return noted(number(total), ", ".join(text % number(tokens) for text, tokens in cached if tokens))
