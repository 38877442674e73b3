"""Whether work is getting done, and how it has been going."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import Value
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext

from agents_app.admin.base import RecordAdmin
from agents_app.admin.charts import Chart
from agents_app.admin.display import clock_time, dollars, number, span
from agents_app.admin.links import Links
from agents_app.admin.tenants import chosen_by, options_for, selected_by, tenants_of
from agents_app.admin.trends import PERIODS, Slot, measure
from agents_app.models import Approval, Fiber, Status, Submission
from agents_app.runtime.conversations.tenants import Tenants, within
from agents_app.runtime.worker import health
from agents_app.wire.text import Json

ListUrl = Callable[..., str | None]


class OverviewAdmin(RecordAdmin):
    tenant_field = Value("")  # Its own rows are processes, which have none. Each figure is confined below.

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [url for url in super().get_urls() if url.name == "agents_app_overview_changelist"]

    def changelist_view(self, request: HttpRequest, extra_context: Json | None = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        tenant, tenants = chosen_by(request), selected_by(request)
        query: Json = {"tenant": tenant} if tenant else {}
        list_url: ListUrl = partial(Links(self.admin_site, request).list_url, **query)
        report = health.report(tenants=tenants)
        period = PERIODS.get(request.GET.get("period", ""), PERIODS["day"])
        slots = measure(period, tenants)
        pattern = "H:i" if period == PERIODS["hour"] else "M j, H:i"
        times = [clock_time(slot.start, pattern) for slot in slots]
        charts = _charts(list_url, slots, times)
        columns = [
            (label, [chart.show(v) for v in values])
            for chart in charts
            for label, values in chart.series.items()
        ]
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "title": gettext("Overview"),
            "media": self.media,
            "report": report,
            "shows_hosts": tenants_of(request) is None,
            "tenant": tenant,
            "tenants": options_for(request),
            "waited": report.waited and span(report.waited),
            "counts": _counts(list_url, report, tenants),
            "search_url": list_url(Submission),
            "periods": PERIODS,
            "period": period,
            "charts": charts,
            "headings": [label for label, _ in columns],
            "figures": list(zip(times, *(cells for _, cells in columns), strict=True))[::-1],
            **(extra_context or {}),
        }
        request.current_app = self.admin_site.name
        return TemplateResponse(request, "admin/agents_app/overview.html", context)


def _counts(list_url: ListUrl, report: health.Report, tenants: Tenants) -> list[tuple[str, str, str | None]]:
    interrupted = within(Fiber.objects.filter(finished_at__isnull=False, status=Status.INTERRUPTED), tenants)
    approvals = within(Approval.objects.approvals(), tenants)
    counts = [
        (gettext("Open turns"), report.open_turns, list_url(Submission, status="open")),
        (gettext("Open fibers"), report.open_fibers, list_url(Fiber, status="open")),
        (gettext("Open approvals"), approvals.count(), list_url(Approval)),
        (gettext("Interrupted jobs"), interrupted.count(), list_url(Fiber, status=Status.INTERRUPTED)),
    ]
    return [(label, number(count), url) for label, count, url in counts]


def _charts(list_url: ListUrl, slots: list[Slot], times: list[str]) -> list[Chart]:
    def each(field: str) -> list[float]:
        return [float(getattr(slot, field)) for slot in slots]

    def means(field: str) -> list[float]:
        return [getattr(slot, field) / (slot.timed or 1) for slot in slots]

    def total(*fields: str) -> float:
        return sum(sum(each(field)) for field in fields)

    unpriced = gettext("Calls with no price: %s") % number(total("unpriced"))
    return [
        Chart(
            title=gettext("Turns"),
            headline=number(total("turns")),
            note=gettext("ended"),
            series={gettext("Turns"): each("turns")},
            show=number,
            times=times,
        ),
        Chart(
            title=gettext("Failures"),
            headline=number(total("failed_turns", "failed_fibers")),
            note=gettext("not retried since"),
            series={
                gettext("Failed turns"): each("failed_turns"),
                gettext("Failed fibers"): each("failed_fibers"),
            },
            show=number,
            times=times,
            tone="bad",
            lists=[
                (gettext("Turns"), list_url(Submission, status=Status.ERROR)),
                (gettext("Fibers"), list_url(Fiber, status=Status.ERROR)),
            ],
        ),
        Chart(
            title=gettext("Latency"),
            headline=span(total("waited", "ran") / (total("timed") or 1)),
            note=gettext("mean, queued to ended"),
            series={gettext("Running"): means("ran"), gettext("Waiting"): means("waited")},
            show=span,
            times=times,
        ),
        Chart(
            title=gettext("Backlog"),
            headline=number(slots[-1].backlog),
            note=gettext("open now"),
            series={gettext("Open turns"): each("backlog")},
            show=number,
            times=times,
        ),
        Chart(
            title=gettext("Cost"),
            headline=dollars(total("cost")),
            note=unpriced if total("unpriced") else gettext("in US dollars"),
            series={gettext("Cost"): each("cost")},
            show=dollars,
            times=times,
        ),
    ]
