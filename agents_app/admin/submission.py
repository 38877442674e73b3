from decimal import Decimal
from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin import timeline, waiting
from agents_app.admin.actions import RowAction, agent_of
from agents_app.admin.base import Facts, conversation_fact, search_of
from agents_app.admin.display import code, dollars, mono, noted, number, short, status_of
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter, StatusFilter
from agents_app.admin.search import Search
from agents_app.admin.stored import excerpt, readable, string_in
from agents_app.admin.work import FIBER_BULK, TURN_BULK, WorkAdmin, link_to, origin_fact, origin_of
from agents_app.models import Conversation, Fiber, ReceivedEmail, Status, Submission, Usage
from agents_app.runtime.fibers import failed_turns
from agents_app.runtime.turns import ending
from agents_app.wire.text import Json

CANCELLED = "Cancelled in the admin."
OTHERS_SHOWN = 5


class SubmissionAdmin(WorkAdmin):
    list_display = ["subject", "conversation_link", "outcome", "created"]
    list_filter = [StatusFilter, "source", AgentFilter, "finished_at"]
    search_fields = ["idempotency_key"]
    search_help_text = _("A customer's name or address, a phrase that they wrote, a conversation or an id.")
    bulky_fields = TURN_BULK
    row_actions = (
        RowAction(
            name="cancel",
            label=_("Cancel"),
            perform=lambda turn, user: ending.cancel(agent_of(turn), turn.submission_id, CANCELLED),
            offered=lambda turn, user: turn.is_open,
            done=_("Cancelled"),
            unchanged=_("Already ended"),
            warning=_("A cancelled turn cannot be started again."),
            order="-pk",  # Or cancelling one would start the next.
        ),
        RowAction(
            name="retry",
            label=_("Retry"),
            perform=lambda turn, user: failed_turns.retry(turn),
            offered=lambda turn, user: turn.can_retry,
            done=_("Retried"),
            unchanged=_("Had not failed"),
        ),
    )

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).annotate(opening=excerpt("messages", "text"))

    def matching(self, search: Search) -> Q:
        return Q(pk__in=search.turns + search.turns_saying()) | search.in_conversation

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        """An event or a mail may have started no turn, and a conversation outlives its pruned turns."""
        changelist = super().get_changelist_instance(request)
        if changelist.query.strip() and not changelist.result_count:
            links, search = Links(self.admin_site, request), search_of(request, changelist.query)
            others: list[str] = []
            if links.admin_for(Fiber):
                fibers = Fiber.objects.filter(pk__in=search.fibers).defer(*FIBER_BULK)
                others += (link_to(links, row) for row in fibers[:OTHERS_SHOWN])
            if links.admin_for(ReceivedEmail):
                mails = links.visible(ReceivedEmail.objects.filter(key__in=search.mail_keys)).defer("raw")
                for mail in mails[:OTHERS_SHOWN]:
                    others.append(links.to(ReceivedEmail, mail.pk, gettext("Email: %s") % short(str(mail))))
            if links.admin_for(Conversation) and not others:
                found = links.visible(Conversation.objects.filter(search.matching_conversations())).defer(
                    "state"
                )
                others += (links.to(Conversation, row.pk, row) for row in found[:OTHERS_SHOWN])
            changelist.others = others
        return changelist

    def summarize(self, row: Any) -> str:
        return string_in(row.opening, "text") or f"({row.get_action_display()})"

    @admin.display(description=_("turn"))
    def subject(self, turn: Any) -> str:
        key = "" if turn.origin_fiber or turn.origin_turn else short(turn.idempotency_key or "", 40)
        return noted(self.summarize(turn), " · ".join(filter(None, [turn.get_source_display(), key])))

    def describe(self, links: Links, row: Submission) -> Json:
        rows = Submission.objects.filter(pk=row.pk).select_related("user").defer("body")
        [turn] = readable(rows, "messages", "reply", "base", "metadata")
        turn.conversation = row.conversation
        waiting.explain(links, Submission, [turn])
        origin, usage = origin_of(links, turn), list(turn.usage.order_by("pk"))
        events = timeline.of_turn(links, turn, origin, usage)
        return {
            "title": gettext("Turn %s") % turn.submission_id[:8],
            "badge": status_of(turn),
            "why": turn.why or _unused_reply(links, turn, origin),
            "timeline": events,
            "facts": [
                conversation_fact(links, turn),
                (_("Source"), turn.get_source_display()),
                (_("User"), turn.user),
                origin_fact(links, turn, origin),
                (
                    _("Attempts"),
                    turn.attempts + sum(each["attempts"] for each in turn.earlier_failures or []),
                ),
                *_spending(usage),
                (_("Idempotency key"), mono(turn.idempotency_key)),
                (_("Delivery id"), mono(turn.delivery_id)),
                (_("Submission id"), mono(turn.submission_id)),
                (_("Request id"), turn.request_id != turn.submission_id and mono(turn.request_id)),
                (_("Metadata"), code(turn.metadata)),
            ],
        }


def _unused_reply(links: Links, turn: Any, origin: Any) -> str:
    """A turn may complete after the callback that was to send its reply has failed or been cancelled."""
    stopped = isinstance(origin, Fiber) and not origin.is_open and origin.status != Status.COMPLETED
    if stopped and turn.status == Status.COMPLETED and origin.finished_at < turn.finished_at:
        text = gettext("{} had stopped before this turn ended, so it did nothing with the reply.")
        return format_html(text, link_to(links, origin))
    return ""


def _spending(usage: list[Usage]) -> Facts:
    if not usage:
        return []
    costs = [call.cost for call in usage if call.cost is not None]
    cost = dollars(sum(costs, Decimal(0)) if costs else None)
    return [
        (_("Tokens"), number(sum(call.input_tokens + call.output_tokens for call in usage))),
        (_("Cost"), gettext("at least %s") % cost if 0 < len(costs) < len(usage) else cost),
    ]
