"""Records a turn's first model request in the commit that starts the turn, and builds its prompt meanwhile.

This is only possible if building the request runs none of the site's code.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from agents_app.exceptions import OverBudget
from agents_app.models import Conversation, Submission
from agents_app.models.submission import Action
from agents_app.runtime.definitions import model_options, pydantic_agents, toolsets
from agents_app.runtime.definitions.abort import Signal
from agents_app.runtime.definitions.agents import AgentLike, Turn, is_computed
from agents_app.runtime.definitions.budgets import as_budgets
from agents_app.runtime.process import group_commit
from agents_app.runtime.turns import metering
from agents_app.wire.files import references_in
from agents_app.wire.text import Json

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from agents_app.llm.request import Request


@dataclass
class Recorded:
    id: UUID
    fields: Json
    _prepared: "Request | None" = None

    def take_prepared(self) -> "Request | None":
        prepared, self._prepared = self._prepared, None
        return prepared

    async def prepare(self, agent: Any, model: "Model", tools: list[Json], messages: list[Json]) -> None:
        from agents_app.llm.request import Request, parameters_of

        if not _has_static_prompt(agent, model, messages):
            return
        with suppress(Exception):  # The attempt will hit the same error, and fail with it.
            parameters = parameters_of(agent.instructions, tools)
            self._prepared = await Request(model, agent.model_settings, parameters, messages).prepare()


def record(
    agent: Any, conversation: Conversation, submission: Submission, messages: list[Json]
) -> Recorded | None:
    if submission.continuation or submission.action == Action.ANSWER or not _has_static_request(agent):
        return None
    from agents_app.llm import prices, providers

    if (model := providers.already_built(agent.model)) is None:
        return None
    turn = Turn(
        request_id=submission.request_id,
        messages=messages,
        source=str(submission.source),
        user=None,
        body=submission.body or {},
        continuation=False,
        signal=Signal(),
    )
    try:
        tools = [tool.describe() for tool in agent.get_tools(turn)]
        length = prices.preamble_length(agent.instructions, tools) + prices.history_length(messages)
        budgets = as_budgets(agent.budget)
    except Exception:  # The attempt will hit the same error, and fail with it.
        return None
    names = providers.names_of(model)
    fields = metering.fields_of(prices.estimate(*names, prices.tokens_in(length)), at_chunk=0)
    with suppress(OverBudget):  # The attempt will hit this too.
        metering.record(conversation, submission, budgets, request_id := uuid4(), fields)
        recorded = Recorded(request_id, fields)
        group_commit.while_committing(partial(recorded.prepare, agent, model, tools, messages))
        return recorded
    return None


def _has_static_request(agent: AgentLike) -> bool:
    return (
        not any(map(agent._overrides, ("on_chat_message", "get_tools", "get_instructions", "get_model")))
        and isinstance(getattr(type(agent), "instructions", None), str)
        and not toolsets.is_used(agent)
        and pydantic_agents.declared(agent) is None
        and not any(is_computed(agent, name) for name in ("model", "budget"))
    )


def _has_static_prompt(agent: AgentLike, model: "Model", messages: list[Json]) -> bool:
    """Whether it takes none of the site's code to build, and the attempt would add nothing to it."""
    from agents_app.llm import providers, staff

    return (
        providers.has_own_client(model)
        and not is_computed(agent, "model_settings")
        and not (
            model_options.output_type(agent) or references_in(messages) or staff.instructions_for(messages)
        )
    )
