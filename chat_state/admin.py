"""Read-only pages for shards and their entries, in whichever database they are."""

import time
from datetime import UTC, datetime, timedelta
from typing import Any

from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import Count, Model, OuterRef, QuerySet, Subquery
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode
from django.utils.text import Truncator
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin.base import ReadOnlyAdmin
from agents_app.admin.display import badge, code
from agents_app.admin.tenants import tenants_of
from agents_app.models import Conversation
from agents_app.models.base import alias
from chat_state import databases
from chat_state.masking import CALLBACK_PREFIX, masked_body, masked_key
from chat_state.models import Entry, Kind, Shard

ITEMS_SHOWN = 100
LONGEST_NAME = 80


def _tenant_of(shard: str) -> Subquery:
    """That of the conversation which a shard belongs to. `shard` is the prefix of lookups that lead to it."""
    parent = Conversation.objects.filter(agent=OuterRef(f"{shard}agent"), name=OuterRef(f"{shard}parent"))
    return Subquery(parent.values("tenant"))


def _other_databases(request: HttpRequest) -> list[str]:
    """No query can join their rows to a tenant, so staff who are confined see none of them."""
    return list(databases.others()) if tenants_of(request) is None else []


class DatabaseFilter(admin.SimpleListFilter):
    title = _("database")
    parameter_name = "database"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in _other_databases(request)]

    def choices(self, changelist: Any) -> Any:
        own, *others = super().choices(changelist)
        return [{**own, "display": alias()}, *others]  # No query spans them all.

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.using(self.value()) if self.value() in dict(self.lookup_choices) else queryset


class StateAdmin(ReadOnlyAdmin):
    class Media:
        css = {"all": ["chat_state/admin.css"]}

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        try:
            rows = self.get_queryset(request).defer(None).filter(pk=object_id)
        except ValidationError:
            return None
        names = [alias(), *_other_databases(request)]
        return next(filter(None, (rows.using(name).first() for name in names)), None)


class ShardAdmin(StateAdmin):
    list_display = ["short_name", "bot", "next_cleanup"]
    list_filter = [DatabaseFilter]
    ordering = ["agent", "parent", "name"]
    search_fields = ["name", "parent", "agent"]
    search_help_text = _("Search by the shard's name or its bot's.")
    fields = ["bot", "database", "next_cleanup", "contents"]
    tenant_field = _tenant_of("")

    @admin.display(description=_("name"), ordering="name")
    def short_name(self, shard: Shard) -> str:
        return Truncator(shard.name).chars(LONGEST_NAME) or '""'

    @admin.display(description=_("bot"))
    def bot(self, shard: Shard) -> str:
        return _bot(shard)

    @admin.display(description=_("database"))
    def database(self, shard: Shard) -> str | None:
        return shard._state.db

    @admin.display(description=_("next cleanup"), ordering="cleanup_at")
    def next_cleanup(self, shard: Shard) -> str | None:
        return _when(shard.cleanup_at)

    @admin.display(description=_("entries"))
    def contents(self, shard: Shard) -> str | None:
        page = reverse("admin:chat_state_entry_changelist", current_app=self.admin_site.name)
        page += f"?shard__id__exact={shard.pk}"
        if shard._state.db != alias():
            page += "&" + urlencode({"database": str(shard._state.db)})
        entries = Entry.objects.using(shard._state.db).filter(shard=shard)
        counts = entries.values_list("kind").annotate(Count("pk")).order_by("kind")
        links = [(page, kind, Kind(kind).label, count) for kind, count in counts]
        return format_html_join("", '<div><a href="{}&amp;kind__exact={}">{}: {}</a></div>', links) or None


class EntryAdmin(StateAdmin):
    list_display = ["short_key", "kind", "bot", "expiry"]
    list_filter = [DatabaseFilter, "kind"]
    ordering = ["key"]
    search_fields = ["key"]
    search_help_text = _("Search by key or thread.")
    bulky_fields = ("body",)
    tenant_field = _tenant_of("shard__")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Entry]:
        return super().get_queryset(request).select_related("shard")

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django allows any filter on a model's own columns, which would give a secret away letter by letter.
        return lookup in ("shard__id__exact", "kind__exact", "database")

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Entry], search_term: str) -> Any:
        if search_term:
            queryset = queryset.exclude(key__startswith=CALLBACK_PREFIX)
        return super().get_search_results(request, queryset, search_term)

    def get_fields(self, request: HttpRequest, obj: Entry | None = None) -> list[Any]:
        contents: dict[object, list[str]] = {
            Kind.VALUE: ["value"],
            Kind.LIST: ["newest"],
            Kind.QUEUE: ["newest"],
        }
        return ["whole_key", "kind", "shard_link", "bot", "expiry", *contents.get(obj and obj.kind, [])]

    @admin.display(description=_("key"), ordering="key")
    def short_key(self, entry: Entry) -> str:
        return str(entry) or '""'

    @admin.display(description=_("key"))
    def whole_key(self, entry: Entry) -> str:
        return masked_key(entry.key)

    @admin.display(description=_("shard"))
    def shard_link(self, entry: Entry) -> str:
        page = reverse(
            "admin:chat_state_shard_change", args=[entry.shard_id], current_app=self.admin_site.name
        )
        return format_html('<a href="{}">{}</a>', page, Truncator(entry.shard.name).chars(LONGEST_NAME))

    @admin.display(description=_("bot"))
    def bot(self, entry: Entry) -> str:
        return _bot(entry.shard)

    @admin.display(description=_("expires"), ordering="expires_at")
    def expiry(self, entry: Entry) -> str | None:
        if entry.kind == Kind.QUEUE:
            return gettext("item by item")
        return badge("skipped", gettext("expired")) if _is_past(entry.expires_at) else _when(entry.expires_at)

    @admin.display(description=_("value"))
    def value(self, entry: Entry) -> str | None:
        return code(masked_body(entry.key, entry.body))

    @admin.display(description=_("newest items"))
    def newest(self, entry: Entry) -> str | None:
        items = entry.items.using(entry._state.db).order_by("-position")[:ITEMS_SHOWN]
        live = [(code(masked_body(entry.key, item.body)),) for item in items if not _is_past(item.expires_at)]
        return format_html("<div>{}</div>", format_html_join("", "{}", live)) if live else None


def register(site: admin.AdminSite) -> None:
    """Put the pages on an admin site. The default site has them already."""
    site.register(Shard, ShardAdmin)
    site.register(Entry, EntryAdmin)


register(admin.site)


def _bot(shard: Shard) -> str:
    return f"{shard.agent}/{shard.parent}" if shard.agent else shard.parent


def _instant(ms: int) -> datetime:
    in_range = min(max(ms, 0), 253_370_764_800_000)  # A ttl may reach past the year 9999.
    return timezone.localtime(datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=in_range))


def _when(ms: int | None) -> str | None:
    """Django formats a method's result in a list, but not on a row's own page."""
    return None if ms is None else date_format(_instant(ms), "DATETIME_FORMAT")


def _is_past(ms: int | None) -> bool:
    return ms is not None and ms <= time.time() * 1000
