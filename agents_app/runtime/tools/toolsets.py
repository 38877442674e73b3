"""Presents the tools of Pydantic AI's toolsets as our own, so that their calls follow the same rules."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_ai import Agent, RunContext, ToolDefinition
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import InstructionPart, ModelMessage
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, DynamicToolset, ToolsetTool

from agents_app.exceptions import ToolError
from agents_app.runtime.definitions.tools import NeedsAnswer, OutcomeUnknown, Tool
from agents_app.runtime.execution import context, user_code
from agents_app.wire.requests import portable_name
from agents_app.wire.text import Json

OPTIONS = ("needs_approval", "allow_self_approval", "idempotent", "allow_untrusted", "parallel", "timeout")
"""Those of `@tool` that a tool's metadata may hold. What an MCP server sends is under other keys."""


class Toolsets:
    """One attempt's toolsets, taken through the life cycle that a Pydantic AI run gives them."""

    def __init__(self, toolsets: Sequence[AbstractToolset[Any]], ctx: RunContext[Any]) -> None:
        self._toolset = CombinedToolset(toolsets).visit_and_replace(managed_toolset)
        self._ctx = ctx

    async def open(self) -> None:
        with Agent.using_thread_executor(OurThreads()):
            self._toolset = self._opened = await self._toolset.for_run(self._ctx)
            await self._opened.__aenter__()

    async def close(self) -> None:
        await self._opened.__aexit__(None, None, None)

    async def for_step(self, messages: list[ModelMessage], *, untrusted: bool) -> tuple[list[Tool], str]:
        """The tools for the next request, and the instructions of the toolsets that they come from."""
        ctx = self._ctx = replace(self._ctx, messages=messages, run_step=self._ctx.run_step + 1)
        with Agent.using_thread_executor(OurThreads()):
            self._toolset = toolset = await self._toolset.for_run_step(ctx)
            tools, instructions, sources = [], [], {}
            for name, source in (await toolset.get_tools(ctx)).items():
                tool = as_tool(toolset, name, source, ctx)
                has_retries_left = ctx.retries.get(name, 0) <= source.max_retries
                if has_retries_left and (tool.allow_untrusted or not untrusted):
                    tools.append(tool)
                    member = getattr(source, "source_toolset", toolset)
                    sources[id(member)] = member
            for member in sources.values():
                instructions += _texts(await member.get_instructions(ctx))
        return tools, "\n\n".join(instructions)


def managed_toolset(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    """The toolset, with its connections in our pool and its function run as the site's code is."""
    if isinstance(toolset, DynamicToolset):
        return DynamicToolset(
            _Factory(toolset.toolset_func), per_run_step=toolset.per_run_step, id=toolset.id
        )
    if _uses_mcp():
        from agents_app.runtime.tools import mcp_servers

        return mcp_servers.pooled(toolset)
    return toolset


@dataclass
class _Factory:
    function: Callable[[RunContext[Any]], Any]
    made: AbstractToolset[Any] | None = None
    managed: AbstractToolset[Any] | None = None

    async def __call__(self, ctx: RunContext[Any]) -> AbstractToolset[Any] | None:
        made = await user_code.call(self.function, ctx)
        if made is not self.made:  # A `DynamicToolset` keeps a toolset open while it gets the same object.
            self.made, self.managed = made, made and made.visit_and_replace(managed_toolset)
        return self.managed


@dataclass(frozen=True, kw_only=True)
class _Adapted(Tool):
    source: ToolsetTool[Any] = field(compare=False)

    def describe(self) -> Json:
        definition = self.source.tool_def
        return {
            "name": self.name,
            "description": definition.description,
            "parameters": definition.parameters_json_schema,
            "strict": definition.strict,
        }

    def parse(self, arguments: str) -> Json:
        return dict(self.source.args_validator.validate_json(arguments))


def as_tool(toolset: AbstractToolset[Any], name: str, source: ToolsetTool[Any], ctx: RunContext[Any]) -> Tool:
    """`source` is what `toolset.get_tools(ctx)` gave under that name."""
    definition = source.tool_def
    return _Adapted(
        function=partial(_call, toolset, name, source, ctx),
        name=portable_name(name),
        client=definition.kind == "external",
        source=source,
        **options_of(definition),
    )


def options_of(definition: ToolDefinition) -> Json:
    options: Json = {"timeout": definition.timeout}
    options.update({key: value for key, value in (definition.metadata or {}).items() if key in OPTIONS})
    if definition.kind == "unapproved":
        options["needs_approval"] = options.get("needs_approval") or True
    if definition.sequential:
        options["parallel"] = False
    return options


async def _call(
    toolset: AbstractToolset[Any], name: str, source: ToolsetTool[Any], ctx: RunContext[Any], /, **args: Any
) -> Any:
    run = context.current_run()
    assert run is not None
    ctx = replace(
        ctx,
        tool_name=name,
        tool_call_id=run.tool_call_id,
        tool_call_approved=run.tool_call_approved,
        retry=ctx.retries.get(name, 0),
        max_retries=source.max_retries,
    )
    try:
        with Agent.using_thread_executor(OurThreads()):
            if source.args_validator_func:
                await user_code.call(source.args_validator_func, ctx, **args)
            result = await toolset.call_tool(name, args, ctx, source)
    except (ApprovalRequired, CallDeferred) as error:
        raise NeedsAnswer(from_client=isinstance(error, CallDeferred)) from error
    except Exception as error:
        raise_if_unanswered(error)
        if not isinstance(error, ModelRetry | ToolFailed):
            raise
        if isinstance(error, ModelRetry):
            ctx.retries[name] = ctx.retry + 1
        raise ToolError(error.message) from error
    ctx.retries.pop(name, None)
    return result


def raise_if_unanswered(error: BaseException) -> None:
    """For a call whose outcome is unknown, Pydantic AI would tell the model to try again."""
    if _uses_mcp():
        from agents_app.runtime.tools import mcp_servers

        if mcp_servers.is_lost(error):
            raise OutcomeUnknown("The MCP server did not answer the call.") from error
    timed_out = isinstance(error, ModelRetry) and isinstance(error.__context__, TimeoutError)
    if timed_out and str(error).startswith("Timed out after"):  # It is how a `FunctionToolset` reports one.
        raise user_code.TimedOut(str(error)) from error


def _uses_mcp() -> bool:
    """MCP is an extra, and slow to import. A site that has an `MCPToolset` has imported it."""
    return "pydantic_ai.mcp" in sys.modules


def _texts(given: str | InstructionPart | Sequence[str | InstructionPart] | None) -> list[str]:
    parts = [given] if isinstance(given, str | InstructionPart) else given or []
    return [text for part in parts if (text := part if isinstance(part, str) else part.content)]


class OurThreads(Executor):
    """Runs a toolset's `def` functions as ours are run: in `context()`, with their connections closed."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if isinstance(getattr(function, "__self__", None), Context):
            function, args = args[0], args[1:]  # That copy of the context would hide what `context()` sets.
        call = user_code.call(function, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(call, asyncio.get_running_loop())
