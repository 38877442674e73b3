"""Which tenants a request may see, and the filter by tenant."""

from collections.abc import Iterable
from typing import Any, cast

from django.contrib import admin
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Expression, F, QuerySet, Subquery
from django.http import HttpRequest
from django.utils.module_loading import import_string
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation
from agents_app.runtime.conversations import tenants
from agents_app.runtime.conversations.tenants import Tenants
from agents_app.wire.text import plain

MAX_CHOICES = 50

TenantField = str | Expression | Subquery | None


def tenants_of(request: Any) -> Tenants:
    """What `ADMIN_TENANTS` answers. It is asked once for each request."""
    if not hasattr(request, "agents_tenants"):
        path = conf().ADMIN_TENANTS
        request.agents_tenants = _as_tenants(import_string(path)(request)) if path else None
    return cast(Tenants, request.agents_tenants)


def _as_tenants(answer: object) -> Tenants:
    if answer is None:
        return None
    names = answer if isinstance(answer, Iterable) and not isinstance(answer, str | bytes) else [answer]
    try:
        # A blank in a user's profile must not open the conversations that have no tenant.
        return frozenset(map(tenants.check, names)) - {""}
    except InvalidInput as error:
        text = f"AGENTS['ADMIN_TENANTS'] must return tenants, or None for all, not {answer!r}. {error}"
        raise ImproperlyConfigured(text) from None


def choices_for(request: Any) -> list[str]:
    """The first tenants to choose from. Empty if the site has none, or the request sees only one."""
    if not hasattr(request, "agents_tenant_choices"):
        if (allowed := tenants_of(request)) is None:
            named = Conversation.objects.filter(tenant__gt="").order_by("tenant")
            found = list(named.values_list("tenant", flat=True).distinct()[:MAX_CHOICES])
        else:
            found = sorted(allowed)[:MAX_CHOICES] if len(allowed) > 1 else []
        request.agents_tenant_choices = found
    return cast(list[str], request.agents_tenant_choices)


def chosen_by(request: HttpRequest) -> str:
    return plain(request.GET.get(TenantFilter.parameter_name, "")).strip()


def options_for(request: HttpRequest) -> list[str]:
    """The choices, and the tenant that was chosen, which may come after the first `MAX_CHOICES`."""
    return sorted({*choices_for(request), chosen_by(request)} - {""})


def selected_by(request: HttpRequest) -> Tenants:
    """The tenants that the request may see, or of those the one that it chose."""
    allowed, name = tenants_of(request), chosen_by(request)
    if not name:
        return allowed
    return frozenset({name}) if allowed is None else allowed & {name}


def narrow(rows: QuerySet[Any], field: TenantField, names: Iterable[str]) -> QuerySet[Any]:
    """The rows of these tenants. With no field to tell whose a row is, none."""
    if field is None:
        return rows.none()
    rows = rows.alias(its_tenant=F(field) if isinstance(field, str) else field)
    return rows.filter(its_tenant__in=names)


class TenantFilter(admin.SimpleListFilter):
    title = _("tenant")
    parameter_name: str = "tenant"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.field = model_admin.tenant_field
        return [(name, name) for name in options_for(request)]

    def queryset(self, request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
        return narrow(rows, self.field, [name]) if (name := chosen_by(request)) else rows
