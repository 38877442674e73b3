"""Validates the arguments of background work. This runs in the caller, so a mistake raises there."""

import inspect
import math
from collections.abc import Callable
from datetime import timedelta
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.wire.text import json_copy

Callback = Callable[[Any], Any] | str

CENTURY = timedelta(days=36500)


def callback_name(agent: AgentLike, callback: object) -> str:
    """Only the name is stored, so the callback must be one that another process can find under it."""
    name = callback if isinstance(callback, str) else str(getattr(callback, "__name__", callback))
    method = getattr(agent, name) if inspect.isroutine(inspect.getattr_static(agent, name, None)) else None
    if method is None or not (isinstance(callback, str) or _function(callback) is _function(method)):
        close = get_close_matches(name, dir(type(agent)), n=1) if isinstance(callback, str) else []
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InvalidInput(f"The callback {name!r} is not a method of {type(agent).__name__}.{hint}")
    if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
        raise InvalidInput(f"The callback {name!r} is a generator, so calling it would do nothing.")
    if not _takes_one_argument(_function(method), is_bound=inspect.ismethod(method)):
        raise InvalidInput(f"The callback {name!r} must take one argument, the payload.")
    return name


@lru_cache(256)  # Reading a signature costs a tenth of what recording a fiber does.
def _takes_one_argument(function: Any, *, is_bound: bool) -> bool:
    try:
        inspect.signature(function).bind(*[None] * (1 + is_bound))
    except TypeError:
        return False
    return True


def _function(method: object) -> object:
    return getattr(method, "__func__", method)


def stored(value: object, what: str = "The payload") -> Any:
    return json_copy(value, what, max_bytes=conf().MAX_MESSAGE_BYTES)


def attempts(retry: object) -> int:
    if retry is None:
        return conf().CALLBACK_ATTEMPTS
    if type(retry) is not int or not 1 <= retry <= 1000:
        raise InvalidInput(f"retry is the number of attempts in all, from 1 to 1,000, not {retry!r}.")
    return retry


def seconds(duration: object, what: str) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise InvalidInput(f"{what} must be a number of seconds or a timedelta, not {duration!r}.")
    if not 0 <= value <= CENTURY.total_seconds():
        raise InvalidInput(f"{what} must be between nothing and a century, not {duration!r}.")
    return float(value)
