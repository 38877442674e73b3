from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin import timeline
from agents_app.admin.actions import RowAction, agent_of
from agents_app.admin.base import PartAdmin, conversation_fact
from agents_app.admin.display import code, moment, mono, noted
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter, PresetFilter
from agents_app.admin.search import Search
from agents_app.admin.stored import as_text, readable
from agents_app.admin.work import TURN_BULK
from agents_app.exceptions import AgentsError, UnknownAgent
from agents_app.live.call_details import already_answered
from agents_app.models import Submission, ToolCall
from agents_app.models.tool_call import CallStatus
from agents_app.runtime.tools import pending_calls
from agents_app.wire.text import Json

ARGUMENTS_SHOWN = 300


class AnsweredFilter(PresetFilter):
    title = _("status")
    parameter_name = "status"
    default = "open"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        answers = [("approved", _("Approved")), ("denied", _("Denied")), ("expired", _("Expired"))]
        return [("open", _("Open")), *answers, ("all", _("All"))]

    def queryset(self, request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
        chosen = {
            "open": Q(expires_at__isnull=False),
            "approved": Q(approved=True),
            "denied": Q(approved=False) & ~Q(error=pending_calls.EXPIRED),
            "expired": Q(error=pending_calls.EXPIRED),
        }
        return rows.filter(chosen.get(self.value(), Q()))


def _may_answer(call: ToolCall, user: Any) -> bool:
    return call.status == CallStatus.NEEDS_APPROVAL and (
        not call.permission or user.has_perm(call.permission)
    )


def _may_approve(call: ToolCall, user: Any) -> bool:
    try:
        return _may_answer(call, user) and not pending_calls.is_self_approval(call, user)
    except UnknownAgent:
        return False


def _answer(call: ToolCall, user: Any, *, approved: bool) -> bool:
    if pending_calls.answer_approval(agent_of(call), call.call_id, approved, user=user):
        return True
    current = ToolCall.objects.filter(pk=call.pk).first()
    if reason := current and already_answered(current, approved, user):
        raise AgentsError(reason)
    return False


class ApprovalAdmin(PartAdmin):
    list_display = ["request", "conversation_link", "answer"]
    list_filter = [AnsweredFilter, AgentFilter]
    search_fields = ["tool"]
    search_help_text = _("A customer, or a whole tool name, call id or conversation name.")
    bulky_fields = ("arguments", "output", "provider_metadata", "traceback")
    row_actions = (
        RowAction(
            name="approve",
            label=_("Approve"),
            perform=partial(_answer, approved=True),
            offered=_may_approve,
            done=_("Approved"),
            unchanged=_("You had already answered"),
        ),
        RowAction(
            name="deny",
            label=_("Deny"),
            perform=partial(_answer, approved=False),
            offered=_may_answer,
            done=_("Denied"),
            unchanged=_("You had already answered"),
        ),
    )

    def get_queryset(self, request: HttpRequest) -> Any:
        rows = super().get_queryset(request).filter(needs_approval=True)
        rows = rows.select_related("answered_by", "submission")
        rows = rows.defer(*(f"submission__{field}" for field in TURN_BULK))
        return rows.annotate(opening=Left(as_text("arguments"), ARGUMENTS_SHOWN + 1))

    def response_action(
        self, request: HttpRequest, queryset: QuerySet[Any], *args: Any, **kwargs: Any
    ) -> Any:
        """A ticked call leaves the list when someone else answers it. Staff must still be told who did."""
        across = request.POST.get("select_across", "0") != "0"
        rows = queryset if across else self.get_queryset(request)
        return super().response_action(request, rows, *args, **kwargs)

    def matching(self, search: Search) -> Q:
        names = search.spellings
        return Q(tool__in=names) | Q(call_id__in=names) | search.in_conversation

    @admin.display(description=_("call"))
    def request(self, call: Any) -> str:
        shown = call.opening or ""
        if len(shown) > ARGUMENTS_SHOWN:
            shown = gettext("%s… (open it to read the rest)") % shown[:ARGUMENTS_SHOWN]
        return noted(call.tool, mono(shown))

    @admin.display(description=_("answer"))
    def answer(self, call: Any) -> str:
        buttons = self.buttons(call.links.request, call)
        main = (
            format_html('<div class="agents-buttons">{}</div>', buttons)
            if buttons
            else timeline.call_status(call)
        )
        return noted(main, timeline.answer_status(call))

    def describe(self, links: Links, row: ToolCall) -> Json:
        [call] = readable(
            ToolCall.objects.filter(pk=row.pk).defer("provider_metadata"), "arguments", "output"
        )
        return {
            "title": gettext("Approval: %s") % row.tool,
            "badge": timeline.call_status(row),
            "why": timeline.answer_status(row),
            "sections": [
                (_("Arguments"), code(call.arguments)),
                (_("Result"), code(call.output)),
                (_("Error"), code(call.traceback or timeline.call_error(call))),
            ],
            "facts": [
                conversation_fact(links, row),
                (_("Asked"), links.to(Submission, row.submission_id, moment(row.created_at))),
                (_("Permission"), mono(row.permission)),
                (_("Call id"), mono(row.call_id)),
            ],
        }
