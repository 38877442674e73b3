"""Keeps API keys out of errors, which are logged and stored. Some providers quote a wrong key."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai.models import Model

from agents_app.llm.providers import api_key_of, members

HIDDEN = "[API key]"
SHORTEST_KEY = 8  # A shorter one is a placeholder, and may well be a word of the error.


def hide_keys(error: BaseException, model: Model) -> None:
    """Changes the error, and those that led to it, in place."""
    for key in map(api_key_of, members(model)):
        for each in _chain(error, set()) if len(key) >= SHORTEST_KEY else ():
            each.args = _without(key, each.args)
            vars(each).update(_without(key, vars(each)))


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (error.__cause__, error.__context__, *grouped):
            yield from _chain(other, seen)


def _without(key: str, value: Any) -> Any:
    if type(value) is str:
        return value.replace(key, HIDDEN)
    if type(value) is dict:
        return {name: _without(key, item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_without(key, item) for item in value)
    return value
