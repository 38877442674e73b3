"""Declaring methods that clients may call."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])


@overload
def rpc(method: F, /) -> F: ...
@overload
def rpc(*, name: str) -> Callable[[F], F]: ...
def rpc(method: F | None = None, /, *, name: str | None = None) -> Any:
    """Let clients call a method. A generator streams what it yields."""

    def declare(method: F) -> F:
        method._rpc_name = name or method.__name__  # type: ignore[attr-defined]
        return method

    return declare(method) if method else declare


@cache
def methods(agent_class: type) -> dict[str, str]:
    """The attribute behind each name that clients may call."""
    names = {
        name: getattr(inspect.getattr_static(agent_class, name), "_rpc_name", None)
        for name in dir(agent_class)
    }
    return {public: name for name, public in names.items() if isinstance(public, str)}
