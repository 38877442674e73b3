"""Sends a Pydantic AI run's model requests as our own are sent: streamed, retried, metered and budgeted."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponsePart, ToolCallPart
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from agents_app.runtime.turns.model_request import ModelRequests
from agents_app.runtime.turns.pydantic_agent.calls import Calls
from agents_app.runtime.turns.pydantic_agent.outlet import Outlet
from agents_app.wire.text import Json

_Send = Callable[
    [Model, list[ModelMessage], ModelSettings | None, ModelRequestParameters], Awaitable[ModelResponse]
]


@dataclass(kw_only=True)
class Requests:
    shared: ModelRequests
    outlet: Outlet
    calls: Calls
    checks_answers: bool
    """Whether an answer may be rejected or rewritten, so that clients must not see it as it comes."""

    def through(self, model: Model) -> Model:
        return _Whole(model, self._send)

    async def _send(
        self,
        model: Model,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> ModelResponse:
        if self.calls.untrusted:
            allowed = list(filter(self.calls.is_allowed, parameters.function_tools))
            parameters = replace(parameters, function_tools=allowed, native_tools=[])
        if not _can_stream(model):
            model = _Whole(model, lambda wrapped, *request: wrapped.request(*request))
        step = replace(self.shared, model=model, settings=cast(Json | None, settings)).plain_step(
            tools=[], name_call=self.calls.name_call, needs_answer=False
        )
        step.streams, step.has_span = not self.checks_answers, self.calls.traced
        answers = {tool.name for tool in parameters.output_tools}
        hidden: set[str] = set()
        async with aclosing(step.run_as_given(messages, parameters)) as chunks:
            async for chunk in chunks:
                if chunk["type"] == "tool-input-start" and chunk["toolName"] in answers:
                    hidden.add(chunk["toolCallId"])
                if chunk["type"] == "start-step":
                    await self.outlet.begin_step()
                elif self.checks_answers and chunk["type"].startswith("text-"):
                    if any(call["toolName"] not in answers for call in step.calls):  # It is no answer.
                        await self.outlet.send(chunk)
                elif chunk.get("toolCallId") not in hidden:
                    await self.outlet.send(chunk)
        self.outlet.keep_steps()
        assert step.response
        return _with_our_ids(step.response, [call["toolCallId"] for call in step.calls])


class _Whole(WrapperModel):
    """A model whose responses come whole from a function, even when they are asked for as a stream."""

    def __init__(self, wrapped: Model, send: _Send) -> None:
        super().__init__(wrapped)
        self._send = send

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        return await self._send(self.wrapped, messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncIterator[StreamedResponse]:
        response = await self.request(messages, model_settings, model_request_parameters)
        _, prepared = self.wrapped.prepare_request(model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=prepared, replay_events=True)


def _can_stream(model: Model) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream


def _with_our_ids(response: ModelResponse, call_ids: list[str]) -> ModelResponse:
    """A last call that the token limit cut short has no id, and is left out."""
    ids = iter(call_ids)
    parts: list[ModelResponsePart] = []
    for part in response.parts:
        if not isinstance(part, ToolCallPart):
            parts.append(part)
        elif call_id := next(ids, None):
            parts.append(replace(part, tool_call_id=call_id))
    return replace(response, parts=parts)
