"""Reads an agent's `pydantic_agent`. A value of another kind is the site's own, and is left alone."""

import inspect
import sys
from typing import Any, Union, get_args, get_origin, get_type_hints


def declared(agent: object) -> Any:
    value = getattr(type(agent), "pydantic_agent", None)
    # Pydantic AI is slow to import, and a site that has such an agent has imported it.
    module = value is not None and sys.modules.get("pydantic_ai.agent")
    return value if module and isinstance(value, module.Agent) else None


def output_type(agent: object) -> Any:
    """The type of what its runs return, or None for plain text."""
    types = types_in(declared(agent).output_type)
    return None if set(map(id, types)) <= {id(str)} else Union[tuple(types)]  # noqa: UP007


def types_in(spec: Any) -> list[Any]:
    from pydantic_ai import DeferredToolRequests
    from pydantic_ai.output import NativeOutput, PromptedOutput, TextOutput, ToolOutput

    match spec:
        case list() | tuple():
            return [found for each in spec for found in types_in(each)]
        case NativeOutput() | PromptedOutput():
            return types_in(spec.outputs)
        case ToolOutput():
            return types_in(spec.output)
        case TextOutput():
            return types_in(spec.output_function)
    if get_origin(spec) in (Union, type(int | str)):
        return types_in(get_args(spec))
    if inspect.isroutine(spec):
        return types_in(get_type_hints(spec).get("return", Any))
    return [] if spec is DeferredToolRequests else [spec]
