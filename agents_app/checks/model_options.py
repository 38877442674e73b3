"""An agent's `model`, `get_model`, `output_type` and `compact_after`."""

import inspect
from collections.abc import Iterator
from typing import Any

from django.core import checks

from agents_app.runtime.definitions import agents, model_options
from agents_app.runtime.definitions.tools import Tool


def attributes() -> Iterator[checks.CheckMessage]:
    for make in agents.classes.values():
        agent: Any = make("check")
        for problem in _errors(agent):
            yield checks.Error(problem, obj=make, id="agents_app.E004")
        for name, hint in _ignored(agent):
            yield checks.Warning(
                f"`{name}` has no effect on the model.",
                hint=f"{hint} If it is something of your own, rename it or silence this check.",
                obj=make,
                id="agents_app.W021",
            )


def _errors(agent: Any) -> Iterator[str]:
    model = inspect.getattr_static(agent, "model")
    if inspect.isfunction(model):
        try:
            inspect.signature(model).bind(agent)
        except TypeError:
            yield (
                "`model` is called as a method, with only `self`. To choose by the turn, define "
                "`get_model(self, turn)`. Wrap a function with no arguments in `staticmethod`."
            )


def _ignored(agent: Any) -> Iterator[tuple[str, str]]:
    def is_set(name: str) -> bool:
        value = inspect.getattr_static(agent, name)
        return value is not None and value is not str and not isinstance(value, Tool)

    if agent._overrides("get_model") and is_set("get_model") and not model_options.chooses_model(agent):
        yield "get_model", "Define it as `def get_model(self, turn)`."
    if is_set("output_type") and (problem := model_options.problem_with_output_type(type(agent).output_type)):
        yield "output_type", problem
    if is_set("compact_after") and not model_options.is_token_count(type(agent).compact_after):
        yield "compact_after", "Set it to a positive whole number of tokens, such as 60_000."
