from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.contrib import admin
from django.db.models import OuterRef, Q, Subquery
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin import timeline, waiting
from agents_app.admin.actions import RowAction, agent_of
from agents_app.admin.base import PartAdmin, conversation_fact
from agents_app.admin.display import badge, clock_time, code, moment, mono, noted, short, span
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter
from agents_app.admin.search import Search
from agents_app.admin.stored import readable
from agents_app.admin.work import FIBER_BULK
from agents_app.conf import conf
from agents_app.models import Fiber, Process, Schedule
from agents_app.models.process import Role
from agents_app.runtime.fibers import due_schedules, schedules
from agents_app.runtime.process import clock
from agents_app.wire.text import Json

RUNS_SHOWN = 10


class ScheduleAdmin(PartAdmin):
    list_display = ["what", "conversation_link", "current_status", "next_run", "last_run"]
    list_filter = ["paused", AgentFilter]
    search_fields = ["name"]
    search_help_text = _("A customer, or a whole name, callback, schedule id or conversation name.")
    sortable_by = ["next_run"]
    bulky_fields = ("payload",)
    row_actions = (
        RowAction(
            name="run",
            label=_("Run now"),
            perform=lambda row, user: due_schedules.run_now(agent_of(row), row.schedule_id),
            offered=lambda row, user: True,
            done=_("Started"),
            unchanged=_("It has just run, or its last run has not ended"),
        ),
        RowAction(
            name="pause",
            label=_("Pause"),
            perform=lambda row, user: schedules.set_paused(agent_of(row), row.schedule_id, True),
            offered=lambda row, user: not row.paused,
            done=_("Paused"),
            unchanged=_("Already paused"),
        ),
        RowAction(
            name="resume",
            label=_("Resume"),
            perform=lambda row, user: schedules.set_paused(agent_of(row), row.schedule_id, False),
            offered=lambda row, user: row.paused,
            done=_("Resumed"),
            unchanged=_("Not paused"),
        ),
        RowAction(
            name="cancel",
            label=_("Cancel"),
            perform=lambda row, user: schedules.cancel(agent_of(row), row.schedule_id),
            offered=lambda row, user: True,
            done=_("Cancelled"),
            unchanged=_("Already gone"),
            warning=_("A cancelled schedule is removed, and only the site's code can make it again."),
        ),
    )

    def get_queryset(self, request: HttpRequest) -> Any:
        runs = Fiber.objects.open().filter(
            conversation=OuterRef("conversation"), lane=OuterRef("schedule_id")
        )
        return super().get_queryset(request).annotate(open_run=Subquery(runs.values("pk")[:1]))

    def matching(self, search: Search) -> Q:
        names = search.spellings
        return Q(name__in=names) | Q(callback__in=names) | Q(schedule_id__in=names) | search.in_conversation

    def prepare(self, links: Links, rows: list[Any]) -> None:
        super().prepare(links, rows)
        role = Role.BEAT if conf().RUNNER == "celery" else Role.RUNNER
        firing = Process.objects.alive().filter(role=role).exists()
        for row in rows:
            row.why = _why(links, row, None if firing else role)

    @admin.display(description=_("schedule"))
    def what(self, schedule: Schedule) -> str:
        return noted(schedule, _recurrence(schedule))

    @admin.display(description=_("status"))
    def current_status(self, schedule: Any) -> str:
        return noted(_badge(schedule), schedule.why)

    @admin.display(description=_("next run"), ordering="next_run_at")
    def next_run(self, schedule: Schedule) -> str | None:
        return None if schedule.paused else _in_its_zone(schedule, schedule.next_run_at)

    @admin.display(description=_("last run"))
    def last_run(self, schedule: Schedule) -> str | None:
        return _in_its_zone(schedule, schedule.last_run_at)

    def describe(self, links: Links, row: Any) -> Json:
        self.prepare(links, [row])
        [stored] = readable(Schedule.objects.filter(pk=row.pk), "payload")
        lane = row.conversation.fibers.filter(lane=row.schedule_id).defer(*FIBER_BULK)
        waiting.explain(links, Fiber, runs := list(lane.order_by("-created_at")[:RUNS_SHOWN]))
        return {
            "title": gettext("Schedule: %s") % row,
            "badge": _badge(row),
            "why": row.why,
            "timeline_title": _("Latest runs"),
            "timeline": [timeline.work(links, run) for run in runs]
            or [timeline.Event(title=_("None is on record."))],
            "sections": [(_("Payload"), code(stored.payload))],
            "facts": [
                conversation_fact(links, row),
                (_("Callback"), mono(row.callback)),
                (_("When"), _recurrence(row)),
                (_("Grace"), row.grace and span(row.grace)),
                (_("Next run"), self.next_run(row)),
                (_("Last run"), self.last_run(row)),
                (_("Schedule id"), mono(row.schedule_id)),
            ],
        }


def _in_its_zone(schedule: Schedule, instant: datetime | None) -> str | None:
    """Its cron line is in that zone. The admin's own time follows, if it differs."""
    own = moment(instant)
    if instant and schedule.tz:
        with suppress(LookupError, ValueError):  # This machine may not know the zone.
            zone = ZoneInfo(schedule.tz)
            if clock_time(instant, "r", zone) != clock_time(instant, "r"):
                here = format_html("{} {}", own, timezone.get_current_timezone_name())
                return noted(format_html("{} {}", moment(instant, zone), schedule.tz), here)
            return format_html("{} {}", own, schedule.tz)
    return own


def _recurrence(schedule: Schedule) -> str:
    if schedule.interval:
        return gettext("every %s") % span(schedule.interval)
    return f"{schedule.cron} ({schedule.tz})" if schedule.cron else gettext("once")


def _badge(schedule: Schedule) -> str:
    if schedule.paused:
        return badge("error" if schedule.error else "skipped", gettext("paused"))
    return badge("completed", gettext("active"))


def _why(links: Links, schedule: Any, missing: Role | None) -> str:
    if schedule.paused:
        return schedule.error and gettext("It paused itself: %s") % short(schedule.error, 300)
    if schedule.next_run_at > clock.now():
        return ""
    if schedule.open_run:
        run = links.to(Fiber, schedule.open_run, gettext("its last run"))
        return format_html(gettext("It is overdue, since {} has not ended."), run)
    if missing == Role.BEAT:
        return gettext("It is overdue, since no tick from Celery beat has reached a worker.")
    return gettext("It is overdue, since no runner is alive.") if missing else gettext("It is about to run.")
