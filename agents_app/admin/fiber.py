from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin import timeline, waiting
from agents_app.admin.actions import RowAction, agent_of
from agents_app.admin.base import conversation_fact
from agents_app.admin.display import badge, code, moment, mono
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter, StatusFilter
from agents_app.admin.search import Search
from agents_app.admin.stored import readable
from agents_app.admin.submission import CANCELLED
from agents_app.admin.work import FIBER_BULK, WorkAdmin, name_of, origin_fact, origin_of
from agents_app.models import Fiber, FiberStep, Status
from agents_app.models.fiber_step import Outcome, StepKind
from agents_app.runtime.fibers import jobs
from agents_app.wire.text import Json

STEPS_SHOWN = 200

CANCEL = RowAction(
    name="cancel",
    label=_("Cancel"),
    perform=lambda fiber, user: jobs.cancel(agent_of(fiber), fiber.fiber_id, CANCELLED),
    offered=lambda fiber, user: fiber.is_open or fiber.status == Status.INTERRUPTED,
    done=_("Cancelled"),
    unchanged=_("Already ended"),
    warning=_("Cancelled work cannot be started again."),
    order="-pk",  # Or cancelling one would start the next.
)
RESUME = RowAction(
    name="resume",
    label=_("Resume"),
    perform=lambda fiber, user: jobs.resume(fiber),
    offered=lambda fiber, user: fiber.status in (Status.ERROR, Status.INTERRUPTED),
    done=_("Resumed"),
    unchanged=_("Neither failed nor interrupted"),
)
RESOLVE = RowAction(
    name="resolve",
    label=_("Mark as completed"),
    perform=lambda fiber, user: jobs.resolve(fiber, Status.COMPLETED),
    offered=lambda fiber, user: fiber.status == Status.INTERRUPTED,
    done=_("Marked as completed"),
    unchanged=_("Not interrupted"),
    warning=_("Work that is marked as completed does not run again."),
)


class FiberAdmin(WorkAdmin):
    list_display = ["work", "conversation_link", "outcome", "created"]
    list_filter = [StatusFilter, "kind", AgentFilter, "finished_at"]
    search_fields = ["idempotency_key"]
    search_help_text = _("A customer, or a whole idempotency key, Message-ID, fiber id or conversation name.")
    bulky_fields = FIBER_BULK
    row_actions: tuple[RowAction, ...] = (RESUME, RESOLVE, CANCEL)

    def matching(self, search: Search) -> Q:
        return search.fibers_named | search.in_conversation

    def summarize(self, row: Fiber) -> str:
        return name_of(row)

    @admin.display(description=_("fiber"))
    def work(self, fiber: Fiber) -> str:
        return name_of(fiber)

    def describe(self, links: Links, row: Fiber) -> Json:
        [fiber] = readable(Fiber.objects.filter(pk=row.pk), "payload", "snapshot", "metadata")
        fiber.conversation = row.conversation
        waiting.explain(links, Fiber, [fiber])
        steps = readable(fiber.steps.order_by("-pk"), "value", limit=STEPS_SHOWN + 1)[::-1]
        earlier = [timeline.Event(title=gettext("Earlier steps are not shown."))][: len(steps) > STEPS_SHOWN]
        contents = self.contents(fiber)
        return {
            "title": name_of(fiber),
            "badge": fiber.badge,
            "why": fiber.why,
            "timeline": [
                timeline.Event(
                    title=gettext("Recorded"), at=fiber.created_at, notes=timeline.arrival(links, fiber)
                ),
                *timeline.start(fiber),
                *timeline.earlier_failures(fiber),
                *earlier,
                *map(_step, steps[-STEPS_SHOWN:]),
                *timeline.consequences(links, fiber),
                timeline.ending(fiber, []),
            ],
            **contents,
            "facts": [
                conversation_fact(links, fiber),
                *contents.get("facts", []),
                origin_fact(links, fiber, origin_of(links, fiber)),
                (_("Attempts"), fiber.attempts),
                (_("Lane"), fiber.lane != fiber.fiber_id and mono(fiber.lane)),
                (_("Idempotency key"), mono(fiber.idempotency_key)),
                (_("Delivery id"), mono(fiber.delivery_id)),
                (_("Fiber id"), mono(fiber.fiber_id)),
                (_("Metadata"), code(fiber.metadata)),
            ],
        }

    def contents(self, fiber: Any) -> Json:
        return {"sections": [(_("Payload"), code(fiber.payload)), (_("Snapshot"), code(fiber.snapshot))]}


def _step(step: FiberStep) -> timeline.Event:
    status = {Outcome.OPEN: Status.PENDING, Outcome.DONE: Status.COMPLETED}.get(
        Outcome(step.outcome), Status.ERROR
    )
    notes: list[object] = [step.error]
    if step.failures:
        notes.append(gettext("Failures: %d") % step.failures)
    if step.kind == StepKind.SLEEP:
        notes.append(format_html(gettext("Until {}."), moment(step.wake_at)))
    if step.kind == StepKind.EVENT and step.outcome == Outcome.FAILED:
        notes.append(gettext("It did not come in time."))
    return timeline.Event(
        title=format_html("{} {}", capfirst(step.get_kind_display()), mono(step.name)),
        status=status,
        badge=badge(status, step.get_outcome_display()),
        notes=notes,
        folded=[(gettext("Result"), code(step.value)), (gettext("Traceback"), code(step.traceback))],
    )
