"""What all of the models share: their database, its clock, and lossless JSON."""

import json
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any, TypeVar

from django.apps import apps
from django.db import models, router
from django.db.models.expressions import Combinable
from django.db.models.functions import Now
from django.db.models.signals import class_prepared
from django.dispatch import receiver

from agents_app.wire.text import dumps

M = TypeVar("M", bound=models.Model, covariant=True)


def alias() -> str:
    return router.db_for_write(_conversation_model())


@cache
def _conversation_model() -> type[models.Model]:
    return apps.get_model("agents_app", "Conversation")


@lru_cache(32)  # Prepared queries are looked up by it, and a new expression is slow to hash.
def from_now(seconds: float) -> Combinable:
    """An instant on the database's clock, the only one that all processes share."""
    return Now() + timedelta(seconds=seconds) if seconds else Now()


class PrimaryQuerySet(models.QuerySet[M]):
    """Never reads from a replica, whose lag would show a finished turn as running."""

    @property
    def db(self) -> str:
        return self._db or alias()  # type: ignore[attr-defined]


@receiver(class_prepared)
def _load_from_the_primary(sender: type[models.Model], **kwargs: Any) -> None:
    """Related rows, deferred fields and `refresh_from_db` use the base manager, which would ask a replica."""
    if sender.__module__.startswith(f"{__package__}."):
        sender._meta.base_manager_name = "objects"


class JSONText(str):
    """A `JSONTextField`'s value as it is stored, to copy it without parsing it."""


class JSONTextField(models.Field):
    """JSON kept as text, because PostgreSQL's jsonb refuses NUL and lone surrogates and reorders keys."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, expression: object, connection: object) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        if isinstance(value, JSONText):
            return str(value)
        return None if value is None else dumps(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)  # As JSONField does, so that fixtures hold the value itself.
