"""Links between the pages, for those who may follow them."""

from dataclasses import dataclass
from typing import Any

from django.contrib.admin import AdminSite
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.safestring import SafeString

from agents_app.admin.tenants import tenants_of
from agents_app.runtime.conversations.tenants import Rows, within


@dataclass(frozen=True)
class Links:
    site: AdminSite
    request: HttpRequest

    def admin_for(self, model: type[Model]) -> Any:
        """None if the site has no such page, or the user may not see it."""
        if self.site.is_registered(model):
            page = self.site.get_model_admin(model)
            return page if page.has_view_permission(self.request) else None
        return None

    def visible(self, rows: Rows) -> Rows:
        """For a query that may reach beyond the page's own conversation."""
        return within(rows, tenants_of(self.request))

    def url(self, model: type[Model], view: str, *args: object) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, args=args, current_app=self.site.name)

    def list_url(self, model: type[Model], **query: object) -> str | None:
        if not self.admin_for(model):
            return None
        return f"{self.url(model, 'changelist')}?{urlencode(query)}".removesuffix("?")  # type: ignore[arg-type]

    def to(self, model: type[Model], pk: int | None, label: object) -> SafeString:
        if pk is None or not self.admin_for(model):
            return format_html("{}", label)
        return format_html('<a href="{}">{}</a>', self.url(model, "change", pk), label)

    def buttons(self, model: type[Model], row: Model) -> SafeString | str:
        page = self.admin_for(model)
        return page.buttons(self.request, row) if page else ""
