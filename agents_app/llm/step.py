"""One request to a model, which is retried while that may help and the user has seen no output."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from itertools import groupby
from typing import Protocol, cast

from pydantic_ai.exceptions import ContentFilterError, ModelConnectionError, ModelServerError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import AbstractNativeTool
from pydantic_ai.settings import ModelSettings

from agents_app.conf import conf
from agents_app.exceptions import IncompleteReply, InvalidInput
from agents_app.llm import failures, prices
from agents_app.llm.chunks import Translator, refusal_chunks, unanswered_native_calls
from agents_app.llm.keys import hide_keys
from agents_app.llm.limiting import PacedRequest, Pacer
from agents_app.llm.output import OutputType
from agents_app.llm.prices import Used
from agents_app.llm.prompt import FLAG, is_flagged
from agents_app.llm.providers import get_model, names_of, test_models
from agents_app.llm.request import Request, parameters_of
from agents_app.llm.retries import pause_before_retry
from agents_app.llm.trimming import lighter_history
from agents_app.wire.messages import is_tool
from agents_app.wire.text import Json

logger = logging.getLogger(__name__)

FILTERED = "The provider's content filter stopped the reply."
NO_ANSWER = "The model gave no answer, though it was asked twice."
OUT_OF_TOKENS = "The model reached its token limit. Raise `max_tokens` in `model_settings`, or ask for less."

_FINISH_REASONS = {"content_filter": "content-filter", "tool_call": "tool-calls"}


class Meter(Protocol):
    async def begin(self, provider: str, model: str, expected: Used) -> None:
        """Before each request, which it may forbid by raising."""

    async def end(self, used: Used) -> None: ...


@dataclass(kw_only=True)
class Step:
    model: object
    settings: Json | None
    instructions: str
    tools: Sequence[Json]
    """Each has a `name`, a `description` and a JSON schema of `parameters`, and may be `strict`."""
    native_tools: Sequence[AbstractNativeTool] = ()
    meter: Meter
    pacer: Pacer | None = None
    sleep: Callable[[float], Awaitable[None]]
    name_call: Callable[[str], Awaitable[str]]
    """Gives the id that a call will be known by, from the one that the provider chose."""
    keep_alive: Callable[[], None] = lambda: None
    """Called when the provider sends something, which may be no output."""
    pinned_ids: Callable[[], Awaitable[set[str]]] | None = None
    """Gives the ids of the messages that a prompt should lose last. Only a refused prompt needs them."""
    needs_answer: bool = True
    """False if what the reply holds so far will do, should the model have nothing to add."""
    output_type: OutputType | None = None
    streams: bool = True
    """If False, a response's chunks are held until it is complete, so one that breaks off is retried too."""
    has_span: bool = False
    """Whether the caller traces the request."""
    take_prepared: Callable[[], Request | None] | None = None
    """Gives, once, what the first request is expected to be. It is ignored if that turns out otherwise."""

    calls: list[Json] = field(default_factory=list, init=False)
    """The calls that the model made, as `tool-input-available` chunks, which the caller records and sends."""
    finish_reason: str = field(default="other", init=False)
    response: ModelResponse | None = field(default=None, init=False)
    _answered: bool = field(default=False, init=False)
    _given: tuple[list[ModelMessage], ModelRequestParameters] | None = field(default=None, init=False)

    @property
    def is_final(self) -> bool:
        """Whether the response ends the reply, rather than waiting for our tools or the provider's."""
        return not (self.calls or (self.native_tools and self.finish_reason == "tool-calls"))

    def run_as_given(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> AsyncGenerator[Json, None]:
        """For a caller that builds its own prompt. It is never trimmed, and an empty response is accepted."""
        self._given = messages, parameters
        return self.run([])

    async def run(self, history: Sequence[Json]) -> AsyncGenerator[Json, None]:
        history = _with_last_unflagged(history)
        # An empty response is fine if the continued reply was already complete, or if a test scripted it.
        may_be_empty = _ends_on_text(history) or bool(test_models or self._given)
        request = self._request if self.streams else self._request_whole
        self._attempts, self._refusals, insist = 1, 0, False
        while True:
            held: list[Json] = [{"type": "start-step"}]
            has_output = False
            try:
                async with aclosing(request(history, insist)) as chunks:
                    async for chunk in chunks:
                        # A part that has only been opened is no output yet.
                        if has_output := has_output or chunk["type"] not in ("text-start", "reasoning-start"):
                            while held:
                                yield held.pop(0)
                            yield chunk
                        else:
                            held.append(chunk)
            except Exception as error:
                if not has_output and (lighter := await self._lighter(error, history)):
                    logger.warning("The model refused a prompt, and gets less of the history: %s", error)
                    history = lighter
                    continue
                if any(map(failures.is_flagged, failures.causes(error))):
                    yield dict(FLAG)
                    raise IncompleteReply(f"{FILTERED} {error}", "content-filter") from error
                if has_output or not await self._wait_to_retry(error):
                    raise
            else:
                if self._answered or may_be_empty or (insist and not self.needs_answer):
                    return
                if insist:
                    raise IncompleteReply(NO_ANSWER, self.finish_reason)
                logger.warning("The model gave no answer, and is asked again.")
                insist = True

    async def _wait_to_retry(self, error: Exception) -> bool:
        """Returns False if the request is not to be made again."""
        if (pause := pause_before_retry(error, self._attempts + self._refusals)) is None:
            return False
        if self.pacer and await self.pacer.outwait(pause):
            self._refusals += 1
            return True
        if self._attempts >= conf().MODEL_ATTEMPTS:
            return False
        logger.warning("The model failed, and is asked again in %.1f s: %s", pause, error)
        await self.sleep(pause)
        self._attempts += 1
        return True

    async def _lighter(self, error: Exception, history: Sequence[Json]) -> list[Json] | None:
        lighter = lighter_history(error, history, has_tools=bool(self.tools))
        if lighter and self.pinned_ids and (pinned := await self.pinned_ids()):
            return lighter_history(error, history, has_tools=bool(self.tools), pinned=pinned) or lighter
        return lighter

    async def _request_whole(self, history: Sequence[Json], insist: bool) -> AsyncGenerator[Json, None]:
        held = []
        async for chunk in self._request(history, insist):
            held.append(chunk)
            self.keep_alive()
        # Each run of text is one chunk, so that a crash stores all of it or none.
        for text_id, run in groupby(held, lambda chunk: chunk["type"] == "text-delta" and chunk["id"]):
            if text_id:
                yield {"type": "text-delta", "id": text_id, "delta": "".join(each["delta"] for each in run)}
            else:
                for chunk in run:
                    yield chunk

    async def _request(self, history: Sequence[Json], insist: bool) -> AsyncGenerator[Json, None]:
        paced = PacedRequest(self.pacer, get_model(self.model))
        model, settings = paced.model, cast(ModelSettings | None, self.settings)
        if self._given:
            given, parameters = self._given
        else:
            given, parameters = None, parameters_of(self.instructions, self.tools, self.native_tools)
        if self.output_type:
            parameters = self.output_type.ask_for(parameters, model)
        request = Request(model, settings, parameters, history, insist, given)
        prepared = self.take_prepared() if self.take_prepared else None
        request = prepared if prepared and prepared == request else await request.prepare()
        translator = Translator(self.name_call)
        names = names_of(model)
        asked = prices.tokens_in(prices.preamble_length(self.instructions, self.tools) + request.length)
        await paced.admit(asked)
        await self.meter.begin(*names, prices.estimate(*names, asked))
        stream, output_length = None, 0
        try:
            async with AsyncExitStack() as stack:
                stream, events = await request.send(stack, self.keep_alive, has_span=self.has_span)
                if stream.failed_attempts:
                    names = names_of(model, len(stream.failed_attempts))
                async for event in stream:
                    chunks = await translator.chunks(event)
                    quick = events if self.streams and events and events.came_through(chunks) else None
                    if quick:
                        chunks[-1]["delta"] += quick.text_at_hand()
                    for chunk in filter(None, map(events.unseen, chunks)) if events else chunks:
                        output_length += prices.output_length(chunk)
                        yield chunk
                    if not self.streams and output_length > (limit := conf().MAX_REPLY_BYTES):
                        raise InvalidInput(f"The reply is over MAX_REPLY_BYTES ({limit:,}).")
                    if quick:
                        while text := await quick.more_text():
                            output_length += len(text)
                            yield {**chunks[-1], "delta": text}
                response = self.response = stream.get()
        except Exception as error:  # After a cancel or a crash, whoever ends or recovers the turn does this.
            hide_keys(error, model)
            await self.meter.end(
                prices.estimate(*names, asked if stream else 0, prices.tokens_in(output_length))
            )
            await paced.failed(error)
            raise
        used = prices.reported(*names, response)
        await self.meter.end(used := used or prices.estimate(*names, asked, prices.tokens_in(output_length)))
        await paced.answered(used)
        for chunk in await self._conclude(response, translator):
            yield chunk

    async def _conclude(self, response: ModelResponse, translator: Translator) -> list[Json]:
        """The last chunks of a response that ended well. Any other raises."""
        name, reason = response.model_name or "", response.finish_reason or "other"
        if _ended_early(response):
            raise ModelConnectionError(name, "The response ended before it was complete.")
        if reason == "error":
            raise ModelServerError(name, "The provider marked its response as failed.")
        self.finish_reason = _FINISH_REASONS.get(reason, reason)
        if refusal := refusal_chunks(response):
            self._answered = True
            return [*refusal, dict(FLAG)]
        if reason == "content_filter":
            raise ContentFilterError(str(response.provider_details or ""))
        self.calls = await translator.calls(response)
        if reason == "length" and not self.calls:
            raise IncompleteReply(OUT_OF_TOKENS, "length")
        self._answered = bool(self.calls or response.files or (response.text or "").strip())
        if not self.native_tools:
            return []
        if response.state == "suspended":  # Anthropic pauses a long run of its own tools.
            self.finish_reason, self._answered = "tool-calls", True
        return unanswered_native_calls(response)


def _with_last_unflagged(history: Sequence[Json]) -> Sequence[Json]:
    """A flagged reply in last place is being retried or continued, so the model must have its message."""
    if not (history and is_flagged(history[-1])):
        return history
    return [*history[:-1], {**history[-1], "parts": [part for part in history[-1]["parts"] if part != FLAG]}]


def _ends_on_text(history: Sequence[Json]) -> bool:
    parts = history[-1]["parts"] if history and history[-1]["role"] == "assistant" else []
    outputs = [part for part in parts if is_tool(part) or (part["type"] == "text" and part["text"].strip())]
    return bool(outputs) and not is_tool(outputs[-1])


def _ended_early(response: ModelResponse) -> bool:
    """A stream that a proxy closes in good order raises nothing, though half of it may be missing."""
    if response.finish_reason is None:
        return response.state == "incomplete"
    # Chat Completions says "stop" when it was told nothing. Servers that give no reason still give usage.
    assumed = response.finish_reason == "stop" and "finish_reason" not in (response.provider_details or {})
    return assumed and response.usage.unmeasured_requests > 0
