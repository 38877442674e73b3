"""Creates conversations and their sub-agents' conversations."""

from hashlib import sha256
from typing import Any

from django.db import IntegrityError, models
from django.db.models.signals import post_save, pre_save

from agents_app.exceptions import Conflict, InvalidInput
from agents_app.models import Conversation, Fiber, prepared
from agents_app.models.base import alias
from agents_app.models.conversation import Address
from agents_app.models.fiber import Kind
from agents_app.runtime.conversations import erasure, subjects, tenants
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context
from agents_app.runtime.process import db, dispatch


def ensure(
    agent: AgentLike, *, owner: Any = None, tenant: str = "", parent_pk: int | None = None
) -> tuple[int, bool]:
    """The conversation's pk, and whether this call created it."""
    address = agent._address
    if pk := Conversation.objects.pk_at(address):
        return pk, False
    try:  # Not `get_or_create`, whose own lookup would take longer than the insert.
        with db.atomic():
            context.fence()
            row = Conversation(**address._asdict(), owner=owner, tenant=tenant, parent_id=parent_pk)
            if pre_save.has_listeners(Conversation) or post_save.has_listeners(Conversation):
                row.save(force_insert=True, using=alias())
            else:
                prepared.insert(row)
            record_start(agent, row.pk)
    except IntegrityError:
        if pk := Conversation.objects.pk_at(address):
            return pk, False
        raise
    return row.pk, True


def create(agent: AgentLike, *, owner: Any, subject: models.Model | None, tenant: object) -> None:
    """Create the conversation, or set the owner, subject and tenant that it lacks. None can be replaced."""
    tenant = tenants.check(tenant)
    for role, value in {"owner": owner, "subject": subject}.items():
        if value is not None and getattr(value, "pk", None) is None:
            raise InvalidInput(f"A conversation's {role} must be a saved model instance, not {value!r}.")
    with db.atomic():
        pk, created = ensure(agent, owner=owner, tenant=tenant)
        if tenant and not created:
            tenants.assign(pk, tenant)
        rows = Conversation.objects.filter(pk=pk)
        context.fence()
        if owner is not None:
            rows.filter(owner=None).update(owner=owner)
            if not rows.filter(owner=owner).exists():
                raise Conflict(f"The conversation {agent._address} already has another owner.")
        if subject is not None:
            erasure.watch(subject._meta.model)
            subjects.link(rows, subject, str(agent._address))


def child_name(parent: Address, name: str) -> str:
    """A name that cannot collide with other parents' children, or be a UUID that a client could claim."""
    return f"{name}@{sha256(str(parent).encode()).hexdigest()[:16]}"


def create_child(parent: AgentLike, child: AgentLike) -> None:
    with db.atomic():
        parent_pk, _ = ensure(parent)
        tenant = tenants.of(parent_pk)
        pk, created = ensure(child, tenant=tenant, parent_pk=parent_pk)
        if not Conversation.objects.filter(pk=pk, parent=parent_pk).exists():
            raise Conflict(f"The conversation {child._address} exists, and is not this one's child.")
        if tenant and not created:  # It may have been made just as its parent got the tenant.
            tenants.assign(pk, tenant)


def record_start(agent: AgentLike, conversation_pk: int) -> None:
    if agent._overrides("on_start"):
        Fiber.objects.create(
            conversation_id=conversation_pk, kind=Kind.START, lane=Kind.START, callback="on_start"
        )
        dispatch.notify(dispatch.Queue(conversation_pk, Kind.START))
