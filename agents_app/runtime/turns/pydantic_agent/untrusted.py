"""What an untrusted turn gets of an agent's tools, toolsets' instructions and output functions."""

from copy import copy
from dataclasses import dataclass, field, replace
from inspect import isroutine
from typing import Any
from uuid import uuid4

from django.core.exceptions import ImproperlyConfigured
from pydantic_ai import Agent, RunContext, ToolDefinition
from pydantic_ai.output import NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from agents_app.runtime.definitions import pydantic_agents
from agents_app.runtime.turns.pydantic_agent import private_api


def allows(definition: ToolDefinition) -> bool:
    return bool((definition.metadata or {}).get("allow_untrusted"))


@dataclass
class GuardedInstructions(WrapperToolset[Any]):
    """Gives a toolset's instructions only if one of its tools is offered.

    A wrapper further out may rename a tool or allow it, so each is marked, and looked for in the final list.
    """

    mark: str = field(default_factory=lambda: uuid4().hex)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        def marked(definition: ToolDefinition) -> ToolDefinition:
            return replace(definition, metadata={**(definition.metadata or {}), self.mark: True})

        tools = await super().get_tools(ctx)
        return {name: replace(tool, tool_def=marked(tool.tool_def)) for name, tool in tools.items()}

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        tools = (ctx.tool_manager and ctx.tool_manager.tools) or {}
        if any(allows(t.tool_def) and self.mark in (t.tool_def.metadata or {}) for t in tools.values()):
            return await super().get_instructions(ctx)
        return None


def without_output_functions(agent: Agent[Any, Any]) -> Agent[Any, Any]:
    """They take the model's arguments and may act on them, as tools do. Those that allow it are kept."""
    spec = _allowed(agent.output_type)
    if spec is agent.output_type:
        return agent
    if not pydantic_agents.types_in(spec):
        raise ImproperlyConfigured(
            "The turn is untrusted, and `pydantic_agent` can answer only through output functions. "
            "Add another output type, or set `allow_untrusted = True` on one that anyone may call."
        )
    return private_api.with_output_type(agent, spec)


def _allowed(spec: Any) -> Any:
    """The same object if all of it is allowed, and `()` if none is."""
    match spec:
        case list() | tuple():
            kept = [_allowed(each) for each in spec]
            same = all(new is old for new, old in zip(kept, spec, strict=True))
            return spec if same else tuple(each for each in kept if each != ())
        case NativeOutput() | PromptedOutput():
            if (outputs := _allowed(spec.outputs)) is not spec.outputs:
                spec = copy(spec)
                spec.outputs = outputs
            return () if outputs == () else spec
        case ToolOutput(output=inner) | TextOutput(output_function=inner):
            return spec if _allowed(inner) is inner else ()
    return () if isroutine(spec) and not getattr(spec, "allow_untrusted", False) else spec
