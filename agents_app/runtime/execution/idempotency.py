"""Idempotency keys for the turns, fibers and schedules that code starts, if that code may run again.

A key is made from the work's content, and from how often the run has started the same work before. Its
position in the run is not enough: a retry that skips finished work would mistake the next piece for the
first.
"""

import inspect
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any
from uuid import uuid4

from django.core.exceptions import EmptyResultSet
from django.db import models

from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context


def key_for(agent: AgentLike, work: Any, work_at: Callable[[str], Iterable[Any]]) -> str | None:
    """`work` is JSON that describes it, and `work_at` gives the same for what is stored under a key."""
    if (run := context.current_run()) is None or run.key is None:
        return None
    digest = _digest([agent._address, work])
    # Version 0.1.0 keyed work by its position alone, and may have run the earlier attempts.
    by_position = f"{run.key}:{run.count('')}"
    is_first_attempt = run.fiber is not None and run.fiber.claims == 1
    if not is_first_attempt and work in work_at(by_position):
        return by_position
    return f"{run.key}:{digest}:{run.count(digest)}"


def describe(function: Callable[..., Any]) -> str:
    """A fingerprint of a function that has not been called yet: its code and the values bound to it."""
    with suppress(ValueError, TypeError, RecursionError, EmptyResultSet):
        return _digest(function)
    return uuid4().hex  # It matches nothing, so the work is repeated rather than lost.


def _digest(value: Any) -> str:
    return sha256(json.dumps(value, default=_as_json, sort_keys=True).encode()).hexdigest()[:32]


def _as_json(value: Any) -> Any:
    if isinstance(value, models.Model):
        return [value._meta.label, value._state.db, vars(value) if value.pk is None else value.pk]
    if isinstance(value, models.QuerySet):  # Its `repr` would run it.
        return [value.db, str(value.query)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.isfunction(value):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__qualname__, value.__code__, held, value.__defaults__, value.__kwdefaults__]
    if inspect.iscode(value):  # All lambdas have the same name.
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, set | frozenset):  # Its order differs between processes.
        return sorted(map(_digest, value))
    if " at 0x" in (text := repr(value)) and not isinstance(value, bytes):  # Addresses are used again.
        return [type(value).__qualname__, vars(value)]
    return text
