"""The conversations that are handed over to people, and the page on which staff answer one."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Exists, Model, OuterRef, QuerySet, Sum
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin import handover
from agents_app.admin.base import version_from
from agents_app.admin.conversation import ConversationAdmin
from agents_app.admin.display import badge, moment, noted, short, span
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter
from agents_app.mail.staff import mail_to_answer
from agents_app.models import Conversation, Submission
from agents_app.runtime.conversations import staff
from agents_app.wire.text import Json

MAX_REASON_SHOWN = 1000


class TakenFilter(admin.SimpleListFilter):
    title = _("who has taken it")
    parameter_name = "taken"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("nobody", _("Nobody")), ("me", _("Me"))]

    def queryset(self, request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() is None:
            return rows
        return rows.filter(taken_by=request.user.pk if self.value() == "me" else None)


class InboxAdmin(ConversationAdmin):
    list_display = ["customer", "reason", "waiting", "holder"]
    list_filter = [TakenFilter, AgentFilter]
    ordering = ["handed_over_at", "pk"]
    change_list_template = "admin/agents_app/inbox.html"
    row_actions = (handover.TAKE, handover.TAKE_OVER, handover.RELEASE, handover.HAND_BACK)

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def get_actions(self, request: HttpRequest, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A conversation is dealt with on its own page, where its messages are in view."""
        return {}

    def get_queryset(self, request: HttpRequest) -> Any:
        rows: Any = super().get_queryset(request)
        left = Submission.objects.left_for_a_person().filter(
            conversation=OuterRef("pk"), finished_at__gte=OuterRef("handed_over_at")
        )
        return rows.handed_over().select_related("taken_by").annotate(has_unanswered=Exists(left))

    @admin.display(description=_("customer"))
    def customer(self, row: Conversation) -> str:
        return noted(row.owner or row, row.title)

    @admin.display(description=_("reason"))
    def reason(self, row: Conversation) -> str:
        return short(row.handover_reason, 140)

    @admin.display(description=_("waiting"))
    def waiting(self, row: Any) -> str:
        note = gettext("has a new message") if row.has_unanswered else ""
        return noted(span(timezone.now() - row.handed_over_at), note)

    @admin.display(description=_("taken by"))
    def holder(self, row: Conversation) -> str | None:
        return staff.name_of(row.taken_by) if row.taken_by else None

    def changelist_view(self, request: HttpRequest, extra_context: Json | None = None) -> HttpResponse:
        """The list polls as a row's page does."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        marks = self.get_queryset(request).aggregate(Count("pk"), Sum("pk"), Sum("version"))
        version = version_from(marks.values())
        if request.headers.get("Agents-Version") == version:
            return HttpResponse(status=204)
        return super().changelist_view(request, {"version": version, **(extra_context or {})})

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Json | None = None
    ) -> HttpResponse:
        if not self.has_view_permission(request) or self.get_object(request, unquote(object_id)):
            return super().change_view(request, object_id, form_url, extra_context)
        if "Agents-Version" in request.headers:  # The open page stops updating, and keeps its draft.
            return HttpResponse(status=205)
        if not messages.get_messages(request):  # Or they have just been told that they handed it back.
            self.message_user(
                request, gettext("That conversation is no longer in the inbox."), messages.WARNING
            )
        if text := request.POST.get("text", "").strip():
            self.message_user(request, gettext("Your reply was not sent: %s") % text, messages.WARNING)
        return HttpResponseRedirect(Links(self.admin_site, request).url(self.model, "changelist"))

    def describe(self, links: Links, row: Conversation) -> Json:
        holder, mail = self.holder(row), mail_to_answer(row.address)
        state = gettext("taken by %(name)s") % {"name": holder} if holder else gettext("waiting")
        return {
            **self.chat(links, row),
            "title": row.title or str(row),
            "badge": badge("running" if holder else "pending", state),
            "why": short(row.handover_reason, MAX_REASON_SHOWN),
            "only_replies": True,
            "history_url": None,
            "facts": [
                (_("Tenant"), row.tenant),
                (_("Customer"), row.owner),
                (_("Handed over"), moment(row.handed_over_at)),
                (_("Replies are mailed to"), mail and noted(mail.sender, short(mail.subject))),
                (_("Conversation"), links.to(Conversation, row.pk, row)),
            ],
        }

    def intent(self, request: HttpRequest) -> str:
        return "reply"

    def log_change(self, request: HttpRequest, obj: Model, message: Any) -> Any:
        """In the conversation's own log, which outlasts the hand-over, and which erasure knows."""
        return super().log_change(request, Conversation.objects.defer("state").get(pk=obj.pk), message)
