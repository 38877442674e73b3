"""Reads an agent's attributes and calls its `get_` methods, off the event loop if the site's code runs."""

from types import MethodType
from typing import Any, Protocol

from agents_app.runtime.definitions import model_options
from agents_app.runtime.definitions.agents import AgentLike, Turn, is_computed
from agents_app.runtime.execution import user_code


class _HasAgent(Protocol):
    @property
    def agent(self) -> AgentLike: ...


async def call_hook(attempt: _HasAgent, method: str, turn: Turn) -> Any:
    function = getattr(attempt.agent, method)
    return await user_code.call(function, turn) if attempt.agent._overrides(method) else function(turn)


async def read(agent: AgentLike, attribute: str) -> Any:
    if is_computed(agent, attribute):
        return await user_code.call(getattr, agent, attribute)
    return getattr(agent, attribute)


async def instructions_for(agent: AgentLike, turn: Turn) -> str:
    if agent._overrides("get_instructions"):
        text = await user_code.call(agent.get_instructions, turn)
    else:
        text = await read(agent, "instructions")
    # A lazy translation takes its language from the agent's context.
    return text if isinstance(text, str) else await user_code.call(lambda: str(text or ""))


async def choose_model(agent: AgentLike, turn: Turn) -> object:
    """What `llm.providers.get_model` takes."""
    choice = await user_code.call(agent.get_model, turn) if model_options.chooses_model(agent) else None
    if choice is None:
        choice = await read(agent, "model")
        if not isinstance(choice, MethodType):
            return choice
    if isinstance(choice, MethodType):
        choice = await user_code.call(choice)
    from agents_app.llm.providers import pool_connections

    pool_connections(choice)
    return choice
