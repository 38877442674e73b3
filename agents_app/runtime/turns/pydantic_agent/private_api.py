"""Every private name of Pydantic AI that we use. A system check reports any that a new version lacks."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from copy import copy
from operator import attrgetter
from typing import Any

from pydantic_ai import Agent, RunContext, _enqueue, _output
from pydantic_ai.durable_exec import BaseDurabilityCapability, CallToolResult, _toolset, durable_unit_scope
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model


def verify(agent: Agent[Any, Any]) -> None:
    """Raises `AttributeError` for a name that is gone. An override of one would be ignored without a word."""
    attrgetter("_bind_to_agent", "_find_model_id")(BaseDurabilityCapability)
    attrgetter("_output_validators", "_output_type", "_output_schema", "_output_toolset")(agent)
    attrgetter("_max_output_retries")(agent)
    attrgetter("OutputSchema.build")(_output)
    attrgetter("unit_bodies_run_here")(_enqueue)
    attrgetter("guarding_run_context", "record_tool_call_result")(_toolset)
    attrgetter("apply_unit_side_effects", "unwrap_tool_call_result")(_toolset)


class InProcessDurability(BaseDurabilityCapability[Any]):
    """Its steps run in the agent's own process, so nothing needs registering beforehand."""

    def _find_model_id(self, model: Model) -> str | None:
        try:
            return super()._find_model_id(model)
        except UserError:
            self.register_model(name := f"unnamed-{id(model)}", model)
            return name

    def _bind_to_agent(self, agent: Any) -> None:
        """No toolset is registered, so none needs an `id`."""


def has_output_validators(agent: Agent[Any, Any]) -> bool:
    return bool(agent._output_validators)


def with_output_type(agent: Agent[Any, Any], spec: Any) -> Agent[Any, Any]:
    """`run(output_type=...)` is refused for an agent that has output validators."""
    agent = copy(agent)
    agent._output_type, agent._output_schema = spec, _output.OutputSchema.build(spec)
    agent._output_toolset = agent._output_schema.toolset
    if agent._output_toolset:
        agent._output_toolset.max_retries = agent._max_output_retries
    return agent


async def capture(ctx: RunContext[Any], call: Callable[[], Awaitable[Any]]) -> CallToolResult:
    """A tool call's outcome, as Pydantic AI's own engines record it.

    That form is public only for toolsets that have an `id`, which an existing agent's need not.
    """
    with durable_unit_scope(), _toolset.guarding_run_context(ctx, unit_noun="step", container_noun="turn"):
        return await _toolset.record_tool_call_result(call())


def unwrap(outcome: CallToolResult) -> Any:
    """Returns or raises what the tool did."""
    return _toolset.unwrap_tool_call_result(outcome)


@contextmanager
def replaying(ctx: RunContext[Any]) -> Iterator[Callable[[CallToolResult], Awaitable[Any]]]:
    """Gives an `unwrap` that also repeats the call's events, unless it was made within the block."""

    async def replay(outcome: CallToolResult) -> Any:
        await _toolset.apply_unit_side_effects(ctx, outcome.side_effects, run_here=run_here)
        return unwrap(outcome)

    with _enqueue.unit_bodies_run_here() as run_here:
        yield replay
