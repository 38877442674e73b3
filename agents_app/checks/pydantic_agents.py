"""An agent's `pydantic_agent`."""

import inspect
from collections.abc import Iterator
from typing import Any, cast

from django.core import checks

from agents_app.runtime.definitions import agents, pydantic_agents, tools

REPLACED = (
    *("output_type", "toolsets", "native_tools", "allow_client_tools"),
    *("get_tools", "get_toolsets", "get_native_tools"),
)


def attributes() -> Iterator[checks.CheckMessage]:
    for make in agents.classes.values():
        value = inspect.getattr_static(make, "pydantic_agent")
        if value is None or isinstance(value, tools.Tool):
            continue
        agent: Any = make("check")
        if pydantic_agents.declared(agent) is None:
            problem = f"`pydantic_agent` is a {type(value).__name__}, and is ignored."
            hint = "Set it to an instance of `pydantic_ai.Agent`. Use `get_deps` for what varies by turn."
            yield checks.Warning(problem, hint, obj=make, id="agents_app.W022")
            continue
        for name in [*filter(agent._overrides, REPLACED), *tools.attribute_names(cast(type, make))]:
            hint = "Give it to the Pydantic AI agent instead."
            yield checks.Warning(
                f"`{name}` has no effect beside `pydantic_agent`.", hint, make, "agents_app.W022"
            )
        if cause := _problem_with_result(agent):
            hint = "Make it a Pydantic model, a dataclass or another type that has a JSON schema."
            message = f"The output of `pydantic_agent` cannot be stored. {cause}"
            yield checks.Error(message, hint, make, "agents_app.E004")
        if cause := _problem_with_version(value):
            hint = "Upgrade django-durable-agents, or go back to an earlier Pydantic AI."
            message = f"This version of Pydantic AI lacks a name that `pydantic_agent` needs: {cause}."
            yield checks.Error(message, hint, make, "agents_app.E004")
        if _has_engine(value):
            hint = "Remove that capability. Turns are durable without it."
            yield checks.Error("`pydantic_agent` has another durable engine.", hint, make, "agents_app.E004")


def _problem_with_result(agent: Any) -> str | None:
    from agents_app.llm.output import output_type_for

    try:
        output_type_for(pydantic_agents.output_type(agent) or str)
    except Exception as error:
        return str(error)
    return None


def _problem_with_version(agent: Any) -> str | None:
    try:
        from agents_app.runtime.turns.pydantic_agent import private_api

        private_api.verify(agent)
    except (ImportError, AttributeError) as error:
        return str(error)
    return None


def _has_engine(agent: Any) -> bool:
    from pydantic_ai.durable_exec import BaseDurabilityCapability

    return BaseDurabilityCapability.from_agent(agent) is not None
