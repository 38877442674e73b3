"""Shares: whom work is counted to when runners' slots are scarce.

A turn's or a fiber's share is its conversation's tenant, else its owner, else the conversation itself. Each
row has a copy, so that an index can lead to each share's work without reading the others'.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from django.db import connections, models
from django.db.models.functions import Coalesce

from agents_app.models import prepared, sql
from agents_app.models.base import alias
from agents_app.models.indexes import GuardedIndex


class ShareField(models.TextField):
    """The statement that inserts a row fills it in. It is empty in rows that version 0.1.0 recorded."""

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        return sql.ShareOf(model_instance.conversation_id) if add else super().pre_save(model_instance, add)

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs


def share_index(name: str, condition: models.Q) -> models.Index:
    # `claimable_at` is never null. Bare, it would let the planner take the index of all shares' due rows.
    due = Coalesce("claimable_at", "created_at")
    guard = models.Q(share__isnull=False)
    return GuardedIndex(
        models.F("share"), due, condition=condition, guard=guard, name=f"agents_{name}_shares"
    )


def with_due_rows(model: type[models.Model], first: str, limit: int) -> list[str]:
    """The shares from `first` on that have due rows, in the database's order."""
    statement = _statement(sql.DUE_SHARES, alias(), model, limit=limit)
    return [share for (share,) in prepared.fetch(statement, [first])]


def ready_in(
    model: type[models.Model],
    shares: list[str],
    *,
    agents: list[str],
    left_out: Sequence[int],
    each: int,
    among: int,
) -> list[tuple[datetime, int, str, int, str]]:
    """Up to `each` ready rows of each share, from `among` its longest-due ones.

    Gives each one's `claimable_at`, pk, share, conversation and lane. `left_out` are conversations.
    """
    if not (shares and agents):
        return []
    shares, excluded = prepared.padded(shares, None), prepared.padded([0, *left_out], 0)
    statement = _statement(
        sql.READY_IN_SHARES[connections[alias()].vendor],
        alias(),
        model,
        shares=sql.values(len(shares), 1),
        agents=", ".join(["%s"] * len(agents)),
        left_out=", ".join(["%s"] * len(excluded)),
        each=each,
        among=among,
    )
    return sorted(prepared.fetch(statement, [*shares, *excluded, *agents]))


@lru_cache(256)
def _statement(template: str, using: str, model: Any, **shape: object) -> str:
    connection, lane = connections[using], "due.lane" if hasattr(model, "lane") else None
    return template.format(
        table=sql.table(model.__name__, connection),
        conversations=sql.table("Conversation", connection),
        now=sql.NOW[connection.vendor],
        at_head=sql.at_head(model, connection, "due.id", "due.conversation_id", lane),
        lane=lane or "''",
        **shape,
    )
