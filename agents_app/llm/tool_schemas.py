"""Caches the work on tool schemas, which would otherwise be repeated for each request."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from cachetools import LRUCache
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agents_app.llm.prompt import scrubbed
from agents_app.wire.text import Json

KEPT_TOOL_SETS = 100
MAX_KEPT_LENGTH = 100_000  # Of one set, in characters. A client may declare tools of any size.


def definitions(tools: Sequence[Json]) -> list[ToolDefinition]:
    text = json.dumps(list(tools), ensure_ascii=False)
    return list((_definitions if len(text) > MAX_KEPT_LENGTH else _kept_definitions)(text))


def _definitions(text: str) -> list[ToolDefinition]:
    return [
        ToolDefinition(
            name=tool["name"],
            description=tool["description"],
            parameters_json_schema=tool["parameters"],
            strict=tool.get("strict"),
        )
        for tool in scrubbed(json.loads(text))
    ]


_kept_definitions = lru_cache(KEPT_TOOL_SETS)(_definitions)


def keep_adapted_schemas(model: Any) -> None:
    """Only for a model that we built, since this changes the object."""
    adapt: Callable[[ModelRequestParameters], ModelRequestParameters] = model.customize_request_parameters
    kept: LRUCache[str, list[ToolDefinition]] = LRUCache(KEPT_TOOL_SETS)

    def adapt_once(parameters: ModelRequestParameters) -> ModelRequestParameters:
        key = repr([vars(tool) for tool in parameters.function_tools])
        if len(key) > MAX_KEPT_LENGTH:
            return adapt(parameters)
        if (tools := kept.get(key)) is None:
            tools = kept[key] = adapt(parameters).function_tools
        return replace(adapt(replace(parameters, function_tools=[])), function_tools=list(tools))

    model.customize_request_parameters = adapt_once
