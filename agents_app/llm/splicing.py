"""Segments of history as the JSON of a request's body, so that they are mapped and serialised only once.

Pydantic AI is given a placeholder exchange where such a segment belongs, and the segment replaces it in the
body. That is sound only for messages that neither affect how others are mapped nor are affected by them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from secrets import token_hex

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from agents_app.llm import internals, tracing
from agents_app.llm.providers import has_own_client
from agents_app.wire.text import dumps

_SECRET = token_hex(16)
PLACEHOLDER: list[ModelMessage] = [
    ModelRequest([UserPromptPart(_SECRET)]),
    ModelResponse([TextPart(_SECRET)]),
]

# Other settings may have Pydantic AI read the whole history, or send it by another way.
_KNOWN_SETTINGS = frozenset(
    """
    cache extra_body extra_headers first_event_timeout frequency_penalty logit_bias max_tokens
    parallel_tool_calls presence_penalty request_timeout seed service_tier stop_sequences temperature thinking
    thinking_summary timeout tool_choice top_k top_p
    anthropic_cache anthropic_cache_instructions anthropic_cache_messages anthropic_cache_tool_definitions
    anthropic_effort anthropic_metadata anthropic_thinking
    openai_prompt_cache_key openai_prompt_cache_retention openai_reasoning_effort openai_reasoning_summary
    openai_safety_identifier openai_send_reasoning_ids openai_store openai_text_verbosity openai_user
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True, slots=True)
class Serialised:
    items: bytes
    """A segment's items in the body's array of messages."""
    placeholder: bytes
    """The placeholder's items, for the same request."""


@dataclass
class Serialiser:
    model: Model
    settings: ModelSettings | None
    parameters: ModelRequestParameters

    def key(self) -> str | None:
        """All that a segment's JSON depends on, apart from its messages. None if nothing may be spliced."""
        model, settings = self.model, self.settings or {}
        if not (_KNOWN_SETTINGS.issuperset(settings) and has_own_client(model)) or tracing.records_messages():
            return None
        tools = [tool.name for tool in self.parameters.function_tools]
        return repr((type(model), model.system, model.model_name, model.base_url, settings, tools))

    async def serialise(self, messages: list[ModelMessage]) -> Serialised | None:
        if not self._stands_alone(messages):
            return None
        padded = [*PLACEHOLDER, *messages, *PLACEHOLDER]
        # With instructions, since Pydantic AI adds to those when it has to explain a message.
        instructed = replace(self.parameters, instruction_parts=[InstructionPart(_SECRET)])
        if self.model.prepare_messages(list(padded), instructed) != padded:
            return None
        placeholder, body = await self._items(list(PLACEHOLDER)), await self._items(padded)
        match placeholder and body.split(placeholder):
            case [b"", bytes(items), b""]:
                return Serialised(items[1:-1], placeholder)  # Less the commas.
        return None

    def _stands_alone(self, messages: list[ModelMessage]) -> bool:
        parts = [part for message in messages for part in message.parts]
        kinds = {UserPromptPart, TextPart, ThinkingPart, ToolCallPart, ToolReturnPart}
        if internals.api_of(self.model) == "chat":
            # Reasoning adds a field to later messages that call tools.
            kinds.remove(ThinkingPart)
            if self.model.profile.get("openai_chat_send_back_thinking_parts") == "field":
                kinds.remove(ToolCallPart)
        return (
            kinds.issuperset(map(type, parts))
            and [type(part) for part in parts[:1] + parts[-1:]] == [UserPromptPart, TextPart]
            and all(_is_text(part) for part in parts if isinstance(part, UserPromptPart))
        )

    async def _items(self, messages: list[ModelMessage]) -> bytes:
        mapped = await internals.map_messages(self.model, messages, *self._prepared)
        try:
            return dumps(mapped or [])[1:-1].encode()
        except TypeError:  # Only the SDK can serialise its own classes.
            return b""

    @cached_property
    def _prepared(self) -> tuple[ModelSettings, ModelRequestParameters]:
        bare = replace(self.parameters, instruction_parts=None)
        settings, parameters = self.model.prepare_request(self.settings, bare)
        return settings or {}, parameters


@dataclass
class Splice:
    """Puts a run of segments in place of each placeholder in a body."""

    runs: Sequence[Sequence[Serialised]]
    failed: bool = False

    def __call__(self, body: bytes) -> bytes:
        first, *rest = body.split(self.runs[0][0].placeholder)
        if len(rest) != len(self.runs):
            self.failed = True
            raise ValueError("The request's body does not have the placeholders as they were expected.")
        pieces = [first]
        for run, after in zip(self.runs, rest, strict=True):
            pieces += b",".join([segment.items for segment in run]), after
        return b"".join(pieces)


def _is_text(part: UserPromptPart) -> bool:
    return isinstance(part.content, str) or all(isinstance(item, str) for item in part.content)
