"""Reads an agent's toolsets and native tools. A site may already use these names for things of its own."""

import inspect
from typing import Any

from agents_app.models.submission import UNTRUSTED
from agents_app.runtime.definitions.agents import AgentLike, Turn
from agents_app.runtime.definitions.newer_names import has_hook

HOOKS = ("get_toolsets", "get_deps", "get_native_tools")
EXAMPLES = {"toolsets": 'MCPToolset("https://example.com/mcp")', "native_tools": "WebSearchTool()"}


def is_used(agent: AgentLike) -> bool:
    """False for most agents, which then pay for none of this."""
    return any(declared(agent, name) or has_hook(agent, f"get_{name}") for name in EXAMPLES)


def problem_with(attribute: str, value: object) -> str | None:
    """What is wrong with a value for `toolsets` or `native_tools`."""
    from pydantic_ai.native_tools import AbstractNativeTool
    from pydantic_ai.toolsets import AbstractToolset

    example = f"such as [{EXAMPLES[attribute]}]"
    if inspect.isroutine(value) or isinstance(value, property):
        return f"is computed. Make it a list, {example}, or rename it to get_{attribute}(self, turn)."
    if not isinstance(value, list | tuple):
        return f"must be a list, {example}, not a {type(value).__name__}."
    for item in value:
        if isinstance(item, AbstractToolset if attribute == "toolsets" else AbstractNativeTool):
            continue
        if isinstance(item, type):
            return f"holds the class {item.__name__}. Make an instance of it: {item.__name__}(...)."
        if isinstance(item, AbstractToolset | AbstractNativeTool):
            (other,) = EXAMPLES.keys() - {attribute}
            return f"holds a {type(item).__name__}, which belongs in `{other}`."
        kind = attribute.replace("_", " ")
        return f"holds a {type(item).__name__}. It takes Pydantic AI's {kind}, {example}."
    return None


def declared(agent: AgentLike, attribute: str) -> list[Any]:
    """A value of another kind is taken to be the site's own. A system check warns of it."""
    value = getattr(type(agent), attribute)
    return (
        list(value)
        if isinstance(value, list | tuple) and value and not problem_with(attribute, value)
        else []
    )


def default_for(agent: AgentLike, attribute: str, turn: Turn) -> list[Any]:
    """What an agent that has no `get_` method for them gets. A toolset's tools are withheld one by one."""
    return [] if attribute == "native_tools" and turn.source in UNTRUSTED else declared(agent, attribute)
