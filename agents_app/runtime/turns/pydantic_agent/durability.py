"""Our durable engine, as Pydantic AI sees it: a capability that is added to one run of an agent."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from opentelemetry.trace import NoOpTracer
from pydantic_ai import CallToolsNode, DeferredToolRequests, ModelRequestNode, RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
)
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset

from agents_app.exceptions import TooManySteps
from agents_app.llm.providers import get_model
from agents_app.runtime.tools import toolsets
from agents_app.runtime.turns.pydantic_agent.journal import Journal
from agents_app.runtime.turns.pydantic_agent.private_api import InProcessDurability
from agents_app.runtime.turns.pydantic_agent.requests import Requests
from agents_app.runtime.turns.pydantic_agent.untrusted import GuardedInstructions
from agents_app.telemetry import work


class Paused(Exception):
    """Ends a run that has gone as far as this turn takes it."""


class Durability(InProcessDurability):
    engine_spec = DurabilityEngineSpec(
        engine_name="django-durable-agents",
        durable_unit_noun="step",
        durable_container_noun="turn",
        codec=JSON_CODEC,
        wrapped_toolset_kinds=frozenset(),  # `wrap_tool_execute` takes the calls of every kind.
        control_flow_error_types=(Paused,),
    )

    def __init__(self, requests: Requests, journal: Journal, *, max_steps: int | None) -> None:
        """With no `max_steps`, the run ends before its first request."""
        super().__init__(name="agent" if max_steps else "approved_calls")
        self._requests = requests
        self._calls = requests.calls
        self._journal = journal
        self._max_steps = max_steps
        self._steps = 0
        self._requested: list[ToolCallPart] = []

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> "_Backend":
        return _Backend(self.name, self._journal)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if not isinstance(ctx.tracer, NoOpTracer):
            self._calls.traced = True
            work.leave_invocation_to_pydantic_ai()
        await super().before_run(ctx)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            self._requested = node.model_response.tool_calls
        elif isinstance(node, ModelRequestNode):
            await self._calls.close_unrun(self._requested, node.request)
            if self._max_steps is None:
                raise Paused
            if self._steps == self._max_steps:
                raise TooManySteps(f"The model was still calling tools after max_steps ({self._steps}).")
            self._steps += 1
        return await super().before_node_run(ctx, node=node)

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Any, handler: Any) -> Any:
        if not isinstance(node, CallToolsNode):
            return await handler(node)
        self._calls.nested_usage.start(ctx.usage)
        try:
            following = await handler(node)
        except Exception:  # Not `finally`, since a turn that is cancelled can no longer write.
            await self._calls.nested_usage.record(ctx.usage)
            raise
        await self._calls.nested_usage.record(ctx.usage)
        return following

    # Models

    def get_wrapper_model(self, model: Model) -> Model:
        return self._requests.through(model)

    async def resolve_model_id(self, ctx: Any, *, model_id: str) -> Model | None:
        """A name gets our pooled client, where Pydantic AI would build one for each request."""
        if not await super().resolve_model_id(ctx, model_id=model_id):
            self.register_model(model_id, get_model(model_id))
        return await super().resolve_model_id(ctx, model_id=model_id)

    # Tools

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        toolset = toolset.visit_and_replace(toolsets.managed_toolset)
        return toolset.visit_and_replace(GuardedInstructions) if self._calls.untrusted else toolset

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[Any]) -> list[Any]:
        """Or the answer to a call of an unknown tool would list the withheld ones."""
        return list(filter(self._calls.is_allowed, await super().prepare_tools(ctx, tool_defs)))

    async def before_tool_validate(self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any) -> Any:
        self._calls.check(tool_def, approved=True)  # It is too early to ask for approval.
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if self.in_durable_unit:  # One tool calls another, whose result is part of its own.
            self._calls.check(tool_def, approved=ctx.tool_call_approved)
            return await handler(args)
        return await self._calls.run(ctx, call, tool_def, partial(handler, args))

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> None:
        """It is asked last, for the calls that none of the agent's own capabilities has answered."""
        if not self.in_durable_unit:
            await self._calls.hold(ctx, requests)
            raise Paused


class _Backend(JournalCallableOperationBackend[None]):
    def __init__(self, name: str, journal: Journal) -> None:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name=name, config=config)
        self._journal = journal

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: None,
    ) -> object:
        if isinstance(operation_id, ModelRequestId):  # Whichever model answers it.
            return await self._journal.once("request", "model request", body)
        # The hooks of parallel calls may reach their steps in another order in the next attempt.
        calls = [each.tool_call_id for each in cache_key if isinstance(each, RunContext)]
        return await self._journal.once([name, calls], name, body)
