"""A conversation's tenant: the name of the site's customer that it belongs to."""

from typing import Any, TypeVar
from uuid import UUID

from django.db.models import QuerySet

from agents_app.exceptions import Conflict
from agents_app.models import Conversation, Usage
from agents_app.wire.text import identifier

Rows = TypeVar("Rows", bound=QuerySet[Any])

Tenants = frozenset[str] | None
"""The tenants that someone may see. None is all of them, and also what belongs to no tenant."""


def check(tenant: object) -> str:
    """The tenant as it is stored. None and the empty string both mean no tenant."""
    if tenant is None or tenant == "":
        return ""
    is_name = isinstance(tenant, str | UUID) or type(tenant) is int
    return identifier(str(tenant).strip() if is_name else tenant, "A tenant")


def of(conversation_pk: int) -> str:
    return Conversation.objects.values_list("tenant", flat=True).get(pk=conversation_pk)


def within(rows: Rows, tenants: Tenants) -> Rows:
    """Of these conversations, or of these rows that belong to conversations, those of the tenants."""
    if tenants is None:
        return rows
    field = "tenant" if issubclass(rows.model, Conversation | Usage) else "conversation__tenant"
    return rows.filter(**{f"{field}__in": tenants})


def assign(conversation_pk: int, tenant: str) -> None:
    """Give the tenant to a conversation that has none, to its sub-agents, and to what they have spent."""
    rows = Conversation.objects.filter(pk=conversation_pk).exclude(tenant=tenant)
    while found := list(rows.locked()):
        if other := next((each for each in found if each.tenant), None):
            raise Conflict(f"The conversation {other} already has another tenant.")
        Usage.objects.filter(conversation__in=found).update(tenant=tenant)
        Conversation.objects.filter(pk__in=[each.pk for each in found]).update(tenant=tenant)
        rows = Conversation.objects.filter(parent__in=found).exclude(tenant=tenant)
