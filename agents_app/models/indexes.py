from copy import copy
from typing import Any

from django.db import models


class GuardedIndex(models.Index):
    """A partial index that PostgreSQL may use only for a query that implies `guard`, which all rows meet.

    Its statistics mostly say that no row is open. It then takes every index of open rows to be empty, and
    after a burst would read the whole of the wrong one for each claim. Comparing a column implies that it is
    not null. SQLite would never use an index with such a condition, and does not need one.
    """

    def __init__(self, *expressions: Any, guard: models.Q, **options: Any) -> None:
        super().__init__(*expressions, **options)
        self.guard = guard

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        index = copy(self)
        if schema_editor.connection.vendor == "postgresql" and self.condition:
            index.condition = self.condition & self.guard
        return models.Index.create_sql(index, model, schema_editor, using, **kwargs)

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, "guard": self.guard}
