"""Whether an agent uses `get_model`, `output_type` and `compact_after`.

An agent may have a tool, a helper or a value of its own under one of these names, which is left alone.
"""

from typing import Any, NewType, get_origin

from agents_app.runtime.definitions import pydantic_agents
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.definitions.newer_names import has_hook


def chooses_model(agent: AgentLike) -> bool:
    return has_hook(agent, "get_model")


def output_type(agent: AgentLike) -> Any:
    """None for plain text."""
    if pydantic_agents.declared(agent) is not None:
        return pydantic_agents.output_type(agent)
    declared = getattr(type(agent), "output_type", None)
    return None if declared is None or declared is str or problem_with_output_type(declared) else declared


def problem_with_output_type(value: Any) -> str | None:
    if type(value).__name__ == "ToolOutput":
        return "`ToolOutput` is not supported, since the model answers in JSON. Give the type itself."
    if not _is_type(value):
        return "Give a type, a list of types, `NativeOutput(...)` or `PromptedOutput(...)`."
    from agents_app.llm.output import output_type_for

    try:
        output_type_for(value)
    except Exception as error:
        return f"Use a Pydantic model, a dataclass or another type that has a JSON schema. {error}"
    return None


def _is_type(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(each is None or _is_type(each) for each in value)
    # By name: Pydantic AI is slow to import, and Python 3.11 has no aliases.
    named = type(value).__name__ in ("NativeOutput", "PromptedOutput", "TypeAliasType")
    return named or isinstance(value, type | NewType) or get_origin(value) is not None


def compact_after(agent: AgentLike) -> int | None:
    tokens = getattr(type(agent), "compact_after", None)
    return tokens if is_token_count(tokens) and agent.history_window != 0 else None


def is_token_count(value: object) -> bool:
    return type(value) is int and value > 0
