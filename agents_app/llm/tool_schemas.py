"""Caches the work that a model does on tool schemas, which it would otherwise repeat for each request."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cachetools import LRUCache
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agents_app.llm import internals

KEPT_TOOL_SETS = 100
MAX_KEPT_LENGTH = 100_000  # Of one set, in characters. A client may declare tools of any size.


def reuse_tool_schemas(model: Any) -> None:
    """Only for a model that we built, since this changes the object."""
    _keep_adapted_schemas(model)
    match internals.api_of(model):
        case "chat":
            _send_tools_as_they_are(model.client.chat.completions)
        case "responses":
            _send_tools_as_they_are(model.client.responses)


def _keep_adapted_schemas(model: Any) -> None:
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


def _send_tools_as_they_are(resource: Any) -> None:
    """OpenAI's SDK walks each argument beside its type annotation, except for `extra_body`."""
    create = resource.create

    async def create_directly(**arguments: Any) -> Any:
        if tools := arguments.get("tools"):
            arguments.update(tools=[], extra_body={"tools": tools, **(arguments.get("extra_body") or {})})
        return await create(**arguments)

    resource.create = create_directly
