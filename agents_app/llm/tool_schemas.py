"""Caches the work on tool schemas, which would otherwise be repeated for each request."""

import json
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import LRUCache
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agents_app.llm.prompt import scrubbed
from agents_app.wire.text import Json

KEPT_TOOL_SETS = 100
KEPT_REQUESTS = 8
MAX_KEPT_LENGTH = 100_000  # Of one set, in characters. A client may declare tools of any size.

Adapt = Callable[[ModelRequestParameters], ModelRequestParameters]
Prepared = tuple[Any, ModelRequestParameters]
Prepare = Callable[[Any, ModelRequestParameters], Prepared]


class _ToolSet(list[ToolDefinition]):
    """Many requests share it, so it must not be changed."""

    @cached_property
    def adapted(self) -> WeakKeyDictionary[Adapt, list[ToolDefinition]]:
        """As each living model takes them."""
        return WeakKeyDictionary()


def definitions(tools: Sequence[Json]) -> list[ToolDefinition]:
    text = json.dumps(list(tools), ensure_ascii=False)
    if len(text) > MAX_KEPT_LENGTH:
        return list(_definitions(text))  # Nothing is cached for a plain list.
    return _kept_definitions(text)


def _definitions(text: str) -> _ToolSet:
    return _ToolSet(
        ToolDefinition(
            name=tool["name"],
            description=tool["description"],
            parameters_json_schema=tool["parameters"],
            strict=tool.get("strict"),
        )
        for tool in scrubbed(json.loads(text))
    )


_kept_definitions = lru_cache(KEPT_TOOL_SETS)(_definitions)


def keep_adapted_schemas(model: Any) -> None:
    """For the requests that `keep_prepared_request` has not seen, such as those with new instructions."""
    adapt: Adapt = model.customize_request_parameters

    def adapt_once(parameters: ModelRequestParameters) -> ModelRequestParameters:
        if not isinstance(tools := parameters.function_tools, _ToolSet):
            return adapt(parameters)
        if adapt_once not in tools.adapted:
            tools.adapted[adapt_once] = adapt(parameters).function_tools
        rest = adapt(replace(parameters, function_tools=[]))
        return replace(rest, function_tools=list(tools.adapted[adapt_once]))

    model.customize_request_parameters = adapt_once


def keep_prepared_request(model: Any) -> None:
    """An agent's requests mostly differ in their messages alone."""
    prepare: Prepare = model.prepare_request
    latest: LRUCache[int, tuple[object, Prepared]] = LRUCache(KEPT_REQUESTS)  # By the id of their tools.

    def prepare_once(model_settings: Any, model_request_parameters: ModelRequestParameters) -> Prepared:
        if not isinstance(tools := model_request_parameters.function_tools, _ToolSet):
            return prepare(model_settings, model_request_parameters)
        # The text tells 1 from True. The copy tells if a value that the result shares has changed since.
        asked = repr(model_settings), copy(model_settings), model_request_parameters
        if not (kept := latest.get(id(tools))) or kept[0] != asked:
            kept = latest[id(tools)] = asked, prepare(model_settings, model_request_parameters)
        settings, parameters = kept[1]
        return copy(settings), parameters

    model.prepare_request = prepare_once
