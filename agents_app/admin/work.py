"""What the pages of submissions and fibers share."""

from typing import Any

from django.contrib import admin
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin import waiting
from agents_app.admin.base import PartAdmin
from agents_app.admin.display import moment, noted, short
from agents_app.admin.links import Links
from agents_app.admin.tenants import tenants_of
from agents_app.models import Fiber, OutgoingEmail, Submission
from agents_app.models.fiber import Kind

MAIL_DELIVERY = {"kind": Kind.DELIVERY, "callback": "_deliver_email"}
FIBER_BULK = ("payload", "snapshot", "metadata", "traceback", "earlier_failures")
TURN_BULK = ("messages", "reply", "base", "body", "metadata", "traceback", "earlier_failures")


class WorkAdmin(PartAdmin):
    def prepare(self, links: Links, rows: list[Any]) -> None:
        super().prepare(links, rows)
        waiting.explain(links, self.opts.concrete_model, rows)  # type: ignore[arg-type]

    @admin.display(description=_("status"))
    def outcome(self, row: Any) -> str:
        return outcome_of(row)

    @admin.display(description=_("created"))
    def created(self, row: Submission | Fiber) -> str | None:
        return moment(row.created_at)


def outcome_of(row: Any) -> str:
    """The status cell. Call `waiting.explain` on the row first. Work awaiting a retry also has an error."""
    return noted(noted(row.badge, row.why), short(row.error))


def name_of(fiber: Fiber) -> str:
    """The package's own callbacks mean nothing to a reader."""
    kind = str(capfirst(fiber.get_kind_display()))
    return kind if fiber.callback.startswith("_") else f"{kind}: {fiber.callback}"


def link_to(links: Links, row: Submission | Fiber) -> str:
    if isinstance(row, Submission):
        return links.to(Submission, row.pk, gettext("Turn %s") % row.submission_id[:8])
    if row.callback == MAIL_DELIVERY["callback"]:
        return links.to(OutgoingEmail, row.pk, gettext("Delivery of an email"))
    return links.to(Fiber, row.pk, name_of(row))


def origin_of(links: Links, row: Submission | Fiber) -> Submission | Fiber | None:
    if row.origin_fiber:
        return links.visible(Fiber.objects.defer(*FIBER_BULK)).filter(pk=row.origin_fiber).first()
    if row.origin_turn:
        return links.visible(Submission.objects.defer(*TURN_BULK)).filter(pk=row.origin_turn).first()
    return None


def origin_fact(
    links: Links, row: Submission | Fiber, origin: Submission | Fiber | None
) -> tuple[object, object]:
    if tenants_of(links.request) is None:
        missing = gettext("Work that has since been pruned")
    else:
        missing = gettext("Work that has since been pruned, or that you may not see")
    pruned = (row.origin_fiber or row.origin_turn) and missing
    return gettext("Started by"), link_to(links, origin) if origin else pruned
