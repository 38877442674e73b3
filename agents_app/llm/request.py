"""Sends a history to a model, and opens the response."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import InstructionPart, ModelMessage
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.settings import ModelSettings

from agents_app.llm import tool_schemas, tracing
from agents_app.llm.client import Exchange, watch_client
from agents_app.llm.events import EventStream
from agents_app.llm.history import convert_history
from agents_app.llm.prices import prompt_length
from agents_app.llm.prompt import convert, to_prompt
from agents_app.llm.providers import has_own_client, members
from agents_app.llm.splicing import Serialiser, Splice
from agents_app.llm.trimming import with_calls_as_text
from agents_app.wire.text import Json, plain

logger = logging.getLogger(__name__)


def parameters_of(
    instructions: str, tools: Sequence[Json], native_tools: Sequence[AbstractNativeTool] = ()
) -> ModelRequestParameters:
    instructions = plain(instructions)
    return ModelRequestParameters(
        instruction_parts=[InstructionPart(instructions)] if instructions.strip() else None,
        native_tools=list(native_tools),
        function_tools=tool_schemas.definitions(tools),
    )


@dataclass
class Request:
    """Requests that are equal have the same prompt, provided that nothing has changed a history in place."""

    model: Model
    settings: ModelSettings | None
    parameters: ModelRequestParameters
    history: Sequence[Json]
    insist: bool = False
    """Whether the model is told that it has yet to answer."""
    given: list[ModelMessage] | None = None
    """Messages that are already prepared for the model, in place of a history."""
    length: int = field(default=0, init=False, compare=False)
    """The history's, in characters, once it is prepared."""

    def __post_init__(self) -> None:
        others = [model for model in members(self.model) if not has_own_client(model)]
        for model in others:
            watch_client(model)
        if others and all(map(_takes_max_retries, others)):  # The SDKs' own retries would multiply ours.
            self.settings = {"max_retries": 0, **(self.settings or {})}
        # Bedrock takes calls in a history only along with tools.
        if not self.parameters.function_tools and any(model.system == "bedrock" for model in others):
            self.history = [*map(with_calls_as_text, self.history)]

    async def prepare(self) -> Self:
        if self.given is not None:
            self._prompt, self._splice, self.length = self.given, Splice([]), prompt_length(self.given)
            return self
        serialiser = Serialiser(self.model, self.settings, self.parameters)
        converted = await convert_history(self.history, serialiser)
        self._prompt, self._splice = self._to_prompt(converted.messages), Splice(converted.runs)
        self.length = converted.length
        return self

    async def send(
        self, stack: AsyncExitStack, keep_alive: Callable[[], None], *, has_span: bool
    ) -> tuple[StreamedResponse, EventStream | None]:
        """The response stays open as long as the stack. Its events come with it if they may be read early."""
        try:
            exchange = Exchange(keep_alive=keep_alive, rewrite=self._splice if self._splice.runs else None)
            return await self._send(stack, self._prompt, exchange, has_span)
        except Exception:  # Whichever the SDK made of it.
            if not self._splice.failed:
                raise
        logger.warning("The cached history did not fit the request, and is converted again.")
        prompt = self._to_prompt(convert(self.history, set()))
        return await self._send(stack, prompt, Exchange(keep_alive=keep_alive), has_span)

    async def _send(
        self, stack: AsyncExitStack, prompt: list[ModelMessage], exchange: Exchange, has_span: bool
    ) -> tuple[StreamedResponse, EventStream | None]:
        send = partial(
            model_request_stream,
            self.model,
            prompt,
            model_settings=self.settings,
            model_request_parameters=self.parameters,
        )
        with exchange.sending():
            stream = await stack.enter_async_context(
                tracing.observed(send, self.model, self.settings, in_traced_run=has_span)
            )
        # Pydantic AI enforces this deadline only while it reads. With fallbacks, it reads ahead.
        reads_itself = "request_timeout" in (self.settings or {}) or not has_own_client(self.model)
        return stream, None if reads_itself else exchange.events

    def _to_prompt(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        ends_on_reply = bool(self.history) and self.history[-1]["role"] == "assistant"
        prompt = to_prompt(messages, ends_on_reply=ends_on_reply, insist=self.insist)
        return self.model.prepare_messages(prompt, self.parameters)


def _takes_max_retries(model: Model) -> bool:
    """Unless the site has given it a number of its own."""
    return hasattr(model, "client") and "max_retries" not in {
        *model.unsupported_settings,
        *(model.settings or {}),
    }
