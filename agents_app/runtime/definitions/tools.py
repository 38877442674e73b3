"""Declaring tools."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, lru_cache
from types import MethodType
from typing import Any, Self, overload

from django.core.exceptions import ImproperlyConfigured

from agents_app.conf import conf
from agents_app.models.submission import UNTRUSTED
from agents_app.runtime.definitions.agents import AgentLike, Turn
from agents_app.wire.requests import TOOL_NAME
from agents_app.wire.text import Json


class NeedsAnswer(Exception):
    """A running call has found that it needs approval, or that the browser must supply its result."""

    def __init__(self, *, from_client: bool) -> None:
        self.from_client = from_client


class Deferred(Exception):
    """A running call has stopped short, and whatever drives the model decides who is to answer it."""


class OutcomeUnknown(Exception):
    """A call was sent somewhere, and no answer came."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    """The result of `@tool`. It can still be called like the function."""

    function: Callable[..., Any]
    name: str
    needs_approval: bool | str = False
    allow_self_approval: bool = True
    client: bool = False
    atomic: bool = False
    idempotent: bool = False
    allow_untrusted: bool = False
    parallel: bool = False
    timeout: float | timedelta | None = None
    declared: Json | None = field(default=None, compare=False)
    """A client's own description, for a tool that it declared."""

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise ImproperlyConfigured(f"The tool {self.name!r} {problem}")

    def _problem(self) -> str | None:
        if not TOOL_NAME.fullmatch(self.name):
            return "needs a name of up to 64 ASCII letters, digits, '_' or '-'."
        if self.atomic and (
            inspect.iscoroutinefunction(self.function) or inspect.isasyncgenfunction(self.function)
        ):
            return "is atomic, so it must be a plain `def`: transactions do not work in async code."
        if self.client and (self.needs_approval or self.atomic):
            return "runs in the client, so it can be neither atomic nor in need of approval."
        if isinstance(self.needs_approval, str) and "." not in self.needs_approval:
            return "must name its permission as 'app_label.codename'."
        if not isinstance(self.parallel, bool):
            return f"needs True or False for `parallel`, not {self.parallel!r}."
        if not (self.allow_self_approval or self.needs_approval):
            return "forbids self-approval, so it needs `needs_approval` too."
        if self.timeout is not None and not (
            type(seconds := self.seconds) in (int, float) and (seconds or 0) > 0
        ):
            return (
                f"needs a timeout that is a positive number of seconds or a timedelta, not {self.timeout!r}."
            )
        return None

    @property
    def seconds(self) -> float | None:
        """How long a call may take."""
        if isinstance(self.timeout, timedelta):
            return self.timeout.total_seconds()
        return conf().TOOL_TIMEOUT if self.timeout is None else self.timeout

    def __get__(self, agent: object, owner: type | None = None) -> Self:
        if agent is None:
            return self
        bound = object.__new__(type(self))  # Each turn binds every tool, and `replace` would check it again.
        vars(bound).update(vars(self), function=MethodType(self.function, agent))
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def describe(self) -> Json:
        if self.declared is not None:
            parameters = self.declared.get("parameters") or {"type": "object", "properties": {}}
            return {
                "name": self.name,
                "description": self.declared.get("description"),
                "parameters": parameters,
            }
        schema = _schema_of(self.function)
        return {"name": self.name, "description": schema.description, "parameters": schema.json_schema}

    def parse(self, arguments: str) -> Json:
        """Keyword arguments from the model's JSON, or Pydantic's `ValidationError`."""
        return dict(_schema_of(self.function).validator.validate_json(arguments))


def _schema_of(function: Callable[..., Any]) -> Any:
    bound = isinstance(function, MethodType)
    return _schema(function.__func__ if isinstance(function, MethodType) else function, bound)


@lru_cache(maxsize=1024)
def _schema(function: Callable[..., Any], is_method: bool) -> Any:
    from pydantic_ai import Tool as Described

    return Described(
        MethodType(function, object()) if is_method else function, takes_ctx=False
    ).function_schema


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    needs_approval: bool | str = False,
    allow_self_approval: bool = True,
    client: bool = False,
    atomic: bool = False,
    idempotent: bool = False,
    allow_untrusted: bool = False,
    parallel: bool = False,
    timeout: float | timedelta | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Let the model call a method, which its signature and docstring describe."""

    def declare(function: Callable[..., Any]) -> Tool:
        return Tool(function=function, name=name or function.__name__, **options)

    return declare(function) if function else declare


@cache
def attribute_names(agent_class: type) -> list[str]:
    return [name for name in dir(agent_class) if isinstance(inspect.getattr_static(agent_class, name), Tool)]


def declared_tools(agent: AgentLike) -> list[Tool]:
    return [getattr(agent, name) for name in attribute_names(type(agent))]


def default_tools(agent: AgentLike, turn: Turn) -> list[Tool]:
    own = declared_tools(agent)
    if turn.source in UNTRUSTED:
        return [tool for tool in own if tool.allow_untrusted]
    offered = (turn.body.get("clientTools") or []) if agent.allow_client_tools else []
    taken = {tool.name for tool in own}
    client_tools = {entry["name"]: entry for entry in offered if entry["name"] not in taken}
    return [
        *own,
        *(
            Tool(function=dict, name=name, client=True, declared=entry)
            for name, entry in client_tools.items()
        ),
    ]
