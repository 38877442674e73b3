"""A conversation's subject: the site's model instance that it is about, and that instance's database."""

from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

from django.contrib.contenttypes.models import ContentType
from django.db import connections, models, router
from django.utils import timezone

from agents_app.exceptions import AgentsError, Conflict
from agents_app.models import Conversation
from agents_app.models.base import alias
from agents_app.runtime.definitions import agents

_not_found: ContextVar[set[int]] = ContextVar("not_found")
"""During `is_gone`, the pks of the conversations whose subject was read and not found."""


def key_of(subject: models.Model) -> dict[str, Any]:
    # Content types are numbered apart in each database, and a router might pick a tenant's.
    kind = ContentType.objects.db_manager(alias()).get_for_model(subject)
    return {"subject_type": kind, "subject_id": str(subject.pk)}


def model_of(type_id: int | None) -> type[models.Model] | None:
    return ContentType.objects.db_manager(alias()).get_for_id(type_id).model_class() if type_id else None


def link(rows: models.QuerySet[Conversation], subject: models.Model, name: str) -> None:
    """Give a conversation the subject, or the subject's database, that it lacks."""
    key, database = key_of(subject), _database_of(subject)
    lacking = models.Q(subject_type=None) | models.Q(**key, subject_database="")
    rows.filter(lacking).update(**key, subject_database=database, updated_at=timezone.now())
    if not rows.filter(**key, subject_database=database).exists():
        raise Conflict(f"The conversation {name} already has another subject.")


def _database_of(subject: models.Model) -> str:
    """The database that it was loaded from, even through `using()`, unless that may be a replica."""
    read, write = (
        route(type(subject), instance=subject) for route in (router.db_for_read, router.db_for_write)
    )
    return write if read != write else subject._state.db or write


def rows_in(database: str, model: type[models.Model]) -> models.QuerySet[Any]:
    return model._base_manager.using(database or router.db_for_write(model))


def read(conversation: Conversation) -> Any:
    if (model := model_of(conversation.subject_type_id)) is None:
        return None
    subject = rows_in(conversation.subject_database, model).filter(pk=conversation.subject_id).first()
    if subject is None:
        _not_found.get(set()).add(conversation.pk)
    return subject


def is_gone(conversation: Conversation, model: type[models.Model]) -> bool:
    """Whether the subject has been deleted. Raises if that cannot be determined.

    The query runs inside the agent's `context()`, which may select a tenant's schema.
    """
    not_found: set[int] = set()
    with ExitStack() as stack:
        stack.callback(_not_found.reset, _not_found.set(not_found))
        try:
            stack.enter_context(agents.agent_at(conversation.address).context())
        except Exception as error:
            # Carry on only if `context()` failed because this subject is missing.
            if conversation.pk not in not_found and not isinstance(error, model.DoesNotExist):  # type: ignore[attr-defined]
                raise
        if rows_in(conversation.subject_database, model).filter(pk=conversation.subject_id).exists():
            return False
        if not conversation.subject_database and len(list(connections)) > 1:
            raise AgentsError("Its subject was not found, but it has no record of which database to ask.")
        return True
