"""One response's events, as UI chunks."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from pydantic_ai.messages import (
    INVALID_JSON_KEY,
    ModelResponse,
    ModelResponseStreamEvent,
    NativeToolCallPart,
    NativeToolReturnPart,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.ui.vercel_ai import VercelAIEventStream
from pydantic_ai.ui.vercel_ai.response_types import BaseChunk

from agents_app.exceptions import InvalidInput
from agents_app.llm.prompt import scrubbed
from agents_app.wire.messages import new_id
from agents_app.wire.reply import UNFINISHED_CALL
from agents_app.wire.text import MAX_ID_LENGTH, Json, as_json, dumps, json_copy, parse_object, plain


class Translator:
    """Pydantic AI's own translation, except that tool calls go under our ids and are left open."""

    def __init__(self, name_call: Callable[[str], Awaitable[str]]) -> None:
        self._name_call = name_call
        self._ui: VercelAIEventStream[None, str] = VercelAIEventStream(sdk_version=6)
        self._call_ids: dict[int, str] = {}
        self._reasoning_index: int | None = None
        self._late_signature: str | None = None

    async def chunks(self, event: ModelResponseStreamEvent) -> list[Json]:
        match event:
            case PartStartEvent(part=ToolCallPart() as part):
                if event.index not in self._call_ids:
                    self._call_ids[event.index] = await self._name_call(part.tool_call_id)
                start = await self._start(part, self._call_ids[event.index])
                return [start, *self._arguments_delta(event.index, part.args)]
            case PartDeltaEvent(delta=ToolCallPartDelta() as delta) if event.index in self._call_ids:
                return self._arguments_delta(event.index, delta.args_delta)
            case PartStartEvent(part=ThinkingPart()):
                self._reasoning_index, self._late_signature = event.index, None
            case PartDeltaEvent(delta=ThinkingPartDelta() as thought) if event.index != self._reasoning_index:
                # OpenAI signs the first paragraph of a summary after the last, when its chunks have gone.
                self._late_signature = thought.signature_delta or self._late_signature
            case PartEndEvent(part=ThinkingPart(signature=None) as reasoning) if self._late_signature:
                event = replace(event, part=replace(reasoning, signature=self._late_signature))
        return [_as_json(chunk) async for chunk in self._ui.handle_event(event)]

    async def calls(self, response: ModelResponse) -> list[Json]:
        """A `tool-input-available` chunk for each call that the model got to finish."""
        calls = []
        for call_id, part in zip(self._call_ids.values(), response.tool_calls, strict=True):
            if response.finish_reason == "length" and part is response.parts[-1]:
                break
            start = await self._start(part, call_id)
            calls.append({**start, "type": "tool-input-available", "input": arguments_of(part)})
        return calls

    async def _start(self, part: ToolCallPart, call_id: str) -> Json:
        """It carries the provider's metadata, which OpenAI wants back even for a call that was stopped."""
        bare = replace(part, tool_call_id=call_id, tool_name=plain(part.tool_name)[:MAX_ID_LENGTH], args=None)
        [start] = [_as_json(chunk) async for chunk in self._ui.handle_tool_call_start(bare)]
        return start

    def _arguments_delta(self, index: int, arguments: str | Json | None) -> list[Json]:
        if not arguments:
            return []
        text = arguments if isinstance(arguments, str) else dumps(arguments)
        return [{"type": "tool-input-delta", "toolCallId": self._call_ids[index], "inputTextDelta": text}]


def refusal_chunks(response: ModelResponse) -> list[Json]:
    """A model's own refusal comes apart from its text. Anthropic's is from a filter, and is not for users."""
    details = response.provider_details or {}
    refusal = details.get("refusal")
    if not (refusal and isinstance(refusal, str)) or details.get("finish_reason") == "refusal":
        return []
    part = {"id": new_id()}
    return [
        {"type": "text-start", **part},
        {"type": "text-delta", **part, "delta": refusal},
        {"type": "text-end", **part},
    ]


def unanswered_native_calls(response: ModelResponse) -> list[Json]:
    """The next prompt leaves out a call that the provider has not run yet, so it will never have a result."""
    answered = {part.tool_call_id for part in response.parts if isinstance(part, NativeToolReturnPart)}
    return [
        {"type": "tool-output-error", "toolCallId": part.tool_call_id, "errorText": UNFINISHED_CALL}
        for part in response.parts
        if isinstance(part, NativeToolCallPart) and part.tool_call_id not in answered
    ]


def arguments_of(part: ToolCallPart) -> object:
    """What cannot be stored as an object, NaN for one, is kept as text under a key that no tool takes."""
    given = part.args or {}
    try:
        parsed = parse_object(given.strip() or "{}", "The input") if isinstance(given, str) else given
        return scrubbed(json_copy(parsed, "The input"))
    except InvalidInput:
        return {INVALID_JSON_KEY: plain(str(given))}


def _as_json(chunk: BaseChunk) -> Json:
    # Not in Pydantic's JSON mode, which refuses lone surrogates.
    fields = chunk.model_dump(by_alias=True, exclude_none=True)
    if "delta" not in fields:
        is_json = all(type(value) is str for value in fields.values())  # Most are, and need no round trip.
        return fields if is_json else dict(as_json(fields))
    # A delta's partial metadata would replace the part's, and leave a stopped reply without its item id.
    fields.pop("providerMetadata", None)
    return fields
