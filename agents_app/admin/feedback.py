"""What people said of replies."""

from typing import Any

from django.contrib import admin
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin.base import PartAdmin, RecordAdmin, conversation_fact
from agents_app.admin.display import badge, code, moment, noted, short
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter
from agents_app.admin.search import Search
from agents_app.models import Feedback, Status, Submission
from agents_app.models.feedback import Rating
from agents_app.wire.messages import text_of
from agents_app.wire.text import Json


class FeedbackAdmin(PartAdmin):
    list_display = ["summary", "user", "turn", "conversation_link", "given"]
    list_filter = ["rating", AgentFilter, "created_at"]
    search_fields = ["comment"]
    search_help_text = _("A customer, or a whole conversation name.")

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        """Or nobody could delete a user who has given feedback."""
        return RecordAdmin.has_delete_permission(self, request, obj)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).select_related("user")

    def matching(self, search: Search) -> Q:
        return Q(user__in=search.users) | search.in_conversation

    @admin.display(description=_("feedback"))
    def summary(self, row: Feedback) -> str:
        return noted(_badge(row), short(row.comment, 200))

    @admin.display(description=_("turn"))
    def turn(self, row: Any) -> str | None:
        links: Links = row.links
        return links.to(Submission, pk, f"#{pk}") if (pk := row.submission_id) else None

    @admin.display(description=_("given"))
    def given(self, row: Feedback) -> str | None:
        return moment(row.created_at)

    def describe(self, links: Links, row: Any) -> Json:
        self.prepare(links, [row])
        # The turn's copy is as it was rated. The history has one for longer, unless it was regenerated.
        reply = Submission.objects.filter(pk=row.submission_id).values_list("reply", flat=True).first()
        reply = reply or next(
            iter(row.conversation.messages.filter(message_id=row.message_id).history()), None
        )
        return {
            "title": gettext("Feedback"),
            "badge": _badge(row),
            "sections": [(_("Comment"), code(row.comment)), (_("Reply"), code(text_of(reply)))],
            "facts": [
                conversation_fact(links, row),
                (_("Turn"), self.turn(row)),
                (_("From"), row.user or _("Not signed in")),
                (_("Given"), self.given(row)),
                (_("Last change"), moment(row.updated_at)),
            ],
        }


def _badge(row: Feedback) -> str:
    return badge(Status.COMPLETED if row.rating == Rating.UP else Status.ERROR, row.get_rating_display())
