"""What the pages have in common."""

import time
from collections.abc import Iterable
from typing import Any, ClassVar, cast

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Max, Model, Q, QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin.actions import ActionsAdmin, ModelAdmin
from agents_app.admin.links import Links
from agents_app.admin.lists import CappedPaginator
from agents_app.admin.search import MAX_MATCHES, Search
from agents_app.admin.tenants import TenantField, TenantFilter, choices_for, narrow, tenants_of
from agents_app.models import Conversation, Fiber, Submission
from agents_app.runtime.process import db
from agents_app.wire.text import Json

REFRESH_SECONDS = 15  # For changes that involve no write, such as a runner dying.

Facts = list[tuple[object, object]]
"""Labels and values. Those with no value are left out."""


class ReadOnlyAdmin(ModelAdmin):
    """Rows that only the runtime writes."""

    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    bulky_fields: tuple[str, ...] = ()
    """Read only where they are shown, since they may hold megabytes."""
    tenant_field: TenantField = None
    """The lookup or expression for a row's tenant. Without one, staff who are confined cannot see the page.

    It confines `get_queryset`. Any other query for a page must go through `Links.visible`.
    """

    class Media:
        css = {"all": ["agents_app/admin.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_view_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return super().has_view_permission(request, obj) and self._can_serve(request)

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        """Django also asks this about each row that deleting another, such as a user, would take with it."""
        if not (super().has_delete_permission(request, obj) and self._can_serve(request)):
            return False
        return not obj or tenants_of(request) is None or self.get_queryset(request).filter(pk=obj.pk).exists()

    def _can_serve(self, request: HttpRequest) -> bool:
        return self.tenant_field is not None or tenants_of(request) is None

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows, tenants = super().get_queryset(request).defer(*self.bulky_fields), tenants_of(request)
        return rows if tenants is None else narrow(rows, self.tenant_field, tenants)


class RecordAdmin(ReadOnlyAdmin, ActionsAdmin):
    """Each row has a page that keeps itself up to date, in place of a form."""

    ordering = ["-pk"]
    sortable_by: ClassVar[Any] = ()
    list_per_page = 50
    paginator = CappedPaginator
    change_list_template = "admin/agents_app/list.html"
    change_form_template = "admin/agents_app/page.html"

    def get_urls(self) -> list[URLPattern]:
        """Exempt the views from ATOMIC_REQUESTS: on SQLite every poll would take the write lock."""
        patterns = self.own_urls() + super().get_urls()
        for pattern in patterns:
            pattern.callback = db.non_atomic_requests(pattern.callback)
        return patterns

    def own_urls(self) -> list[URLPattern]:
        return []

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        changelist.title = capfirst(str(self.opts.verbose_name_plural))
        rows = list(changelist.result_list)
        self.prepare(Links(self.admin_site, request), rows)
        if self._shows_tenants(request):
            listed = self.model._default_manager.filter(pk__in=[row.pk for row in rows])
            tenants = dict(listed.values_list("pk", self.tenant_field))
            for row in rows:
                row.its_tenant = tenants.get(row.pk)
        return changelist

    def _shows_tenants(self, request: HttpRequest) -> bool:
        return self.tenant_field is not None and bool(choices_for(request))

    def get_list_display(self, request: HttpRequest) -> Any:
        return [
            *super().get_list_display(request),
            *(["tenant_link"] if self._shows_tenants(request) else []),
        ]

    def get_list_filter(self, request: HttpRequest) -> Any:
        return [*super().get_list_filter(request), *([TenantFilter] if self.tenant_field else [])]

    @admin.display(description=_("tenant"))
    def tenant_link(self, row: Any) -> str | None:
        query = urlencode({TenantFilter.parameter_name: row.its_tenant or ""})
        return format_html('<a href="?{}">{}</a>', query, row.its_tenant) if row.its_tenant else None

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        if not search_term.strip():
            return queryset, False
        return queryset.filter(self.matching(search_of(request, search_term))), False

    def changelist_view(self, request: HttpRequest, extra_context: Json | None = None) -> HttpResponse:
        response = super().changelist_view(request, extra_context)  # It is rendered later, with the messages.
        search = getattr(request, "agents_search", None) if request.method == "GET" else None
        if search and search.is_capped:
            text = gettext("Only the newest %d matches were used. Search for more words to reach the rest.")
            self.message_user(request, text % MAX_MATCHES, messages.WARNING)
        elif search and search.is_out_of_time:
            text = gettext("Time ran out, so older messages were not searched. Try a customer or an id.")
            self.message_user(request, text, messages.WARNING)
        return response

    def matching(self, search: Search) -> Q:
        """What a search finds. `search_fields` only makes the box appear."""
        raise NotImplementedError

    def prepare(self, links: Links, rows: list[Any]) -> None:
        """Give a list's rows what their columns need, in a fixed number of queries."""
        for row in rows:
            row.links = links

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Json | None = None
    ) -> HttpResponse:
        """The page polls its own address with the version that it shows."""
        row = self.get_object(request, unquote(object_id))
        if not self.has_view_permission(request, row):
            raise PermissionDenied
        if row is None:
            return super().change_view(request, object_id)  # Django reports the missing row, and redirects.
        if request.method == "POST":
            return self.post(request, row)
        version = _version(row if isinstance(row, Conversation) else row.conversation)
        if request.headers.get("Agents-Version") == version:
            return HttpResponse(status=204)
        return self.render(request, row, version=version, **(extra_context or {}))

    def post(self, request: HttpRequest, row: Any) -> HttpResponse:
        raise PermissionDenied

    def render(self, request: HttpRequest, row: Any, **more: Any) -> HttpResponse:
        links = Links(self.admin_site, request)
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "original": row,
            "media": self.media,
            "buttons": self.buttons(request, row),
            "history_url": self.row_actions and links.url(self.model, "history", row.pk),
            **self.describe(links, row),
            **more,
        }
        context["facts"] = [(label, value) for label, value in context["facts"] if value]
        request.current_app = self.admin_site.name
        return TemplateResponse(request, str(self.change_form_template), context)

    def describe(self, links: Links, row: Any) -> Json:
        """The page's `title` and `facts`, and whatever else its template shows."""
        raise NotImplementedError


class PartAdmin(RecordAdmin):
    """Rows that belong to a conversation."""

    tenant_field = "conversation__tenant"

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).select_related("conversation").defer("conversation__state")

    @admin.display(description=_("conversation"))
    def conversation_link(self, row: Any) -> str:
        return conversation_fact(row.links, row)[1]


def search_of(request: Any, term: str) -> Search:
    """One for each request, so that its lookups are made once and share a time limit."""
    if not hasattr(request, "agents_search"):
        request.agents_search = Search(term, tenants_of(request))
    return cast(Search, request.agents_search)


def conversation_fact(links: Links, row: Any) -> tuple[object, str]:
    return _("Conversation"), links.to(Conversation, row.conversation_id, row.conversation or _("erased"))


def _version(conversation: Conversation | None) -> str:
    """A string that changes whenever anything in the conversation does. It reads only unfinished work."""
    if conversation is None:
        return "erased"
    turns = Submission.objects.open().filter(conversation=conversation)
    fibers = Fiber.objects.open().filter(conversation=conversation)
    marks = [
        conversation.version,
        *turns.aggregate(n=Count("pk"), last=Max("pk"), chunk=Max("chunks__end")).values(),
        *fibers.aggregate(
            n=Count("pk"), last=Max("pk"), claims=Sum("claims"), held=Count("lease_token")
        ).values(),
    ]
    return version_from(marks)


def version_from(marks: Iterable[object]) -> str:
    return ".".join(str(mark or 0) for mark in [*marks, int(time.time() // REFRESH_SECONDS)])
