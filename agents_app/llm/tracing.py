"""The span and metrics of one request to a model, apart from those that Pydantic AI makes itself."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from opentelemetry import trace
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from agents_app.conf import conf
from agents_app.llm import internals
from agents_app.llm.providers import names_of
from agents_app.telemetry import metrics, spans
from agents_app.telemetry.spans import Attributes

_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
_PROVIDERS = {  # Where the conventions' name is not Pydantic AI's.
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "moonshotai": "moonshot_ai",
    "xai": "x_ai",
}

Opening = AbstractAsyncContextManager[StreamedResponse]


def records_messages() -> bool:
    """Whether Pydantic AI puts each request's messages in a span, and so must be given all of them."""
    return internals.is_traced() or (conf().TRACE_CONTENT and spans.tracer() is not None)


def observed(
    send: Callable[..., Opening], model: Model, settings: ModelSettings | None, *, in_traced_run: bool
) -> Opening:
    """`send` takes Pydantic AI's `instrument`. `in_traced_run` says that the request already has its span."""
    tracer, instruments = spans.tracer(), metrics.instruments()
    if in_traced_run:
        opening, wrapped = send(instrument=False), False
    else:
        for_content = records_messages() and not internals.is_traced()
        opening = send(instrument=for_content or None)
        wrapped = records_messages() or _is_instrumented(model)
    if not (tracer or instruments):
        return opening
    request = _Request(
        model, instruments, counts_tokens=not (wrapped or in_traced_run), times_chunk=not wrapped
    )
    if tracer and not (wrapped or in_traced_run):
        request.start_span(tracer, {**(model.settings or {}), **(settings or {})})
    return request.around(opening)


class _Request:
    def __init__(
        self, model: Model, instruments: metrics.Instruments | None, *, counts_tokens: bool, times_chunk: bool
    ) -> None:
        self._model = model
        self._instruments = instruments
        self._counts_tokens = counts_tokens
        self._times_chunk = times_chunk
        self._span: trace.Span = trace.INVALID_SPAN
        self._started = time.perf_counter()

    def start_span(self, tracer: trace.Tracer, settings: Attributes) -> None:
        attributes = {**self._labels(None), "gen_ai.request.stream": True}
        for name in _SETTINGS:
            if isinstance(value := settings.get(name), int | float):
                attributes[f"gen_ai.request.{name}"] = value
        name = f"chat {attributes['gen_ai.request.model']}"
        self._span = tracer.start_span(name, kind=trace.SpanKind.CLIENT, attributes=attributes)

    @asynccontextmanager
    async def around(self, opening: Opening) -> AsyncIterator[StreamedResponse]:
        stream, failure = None, None
        try:
            async with AsyncExitStack() as stack:
                stream = await self._open(stack, opening)
                yield stream
        except Exception as error:
            spans.fail(failure := error, self._span)
            raise
        finally:
            self._end(stream, failure)

    async def _open(self, stack: AsyncExitStack, opening: Opening) -> StreamedResponse:
        """The span is current only for this, since a generator yields to other code as it reads."""
        if self._span is trace.INVALID_SPAN:
            return await stack.enter_async_context(opening)
        with trace.use_span(self._span, record_exception=False, set_status_on_exception=False):
            return await stack.enter_async_context(opening)

    def _end(self, stream: StreamedResponse | None, error: Exception | None) -> None:
        labels = self._labels(stream)
        first_chunk = stream.time_to_first_chunk(self._started) if stream else None
        if stream and self._span.is_recording():
            self._span.update_name(f"chat {labels['gen_ai.request.model']}")
            self._span.set_attributes({**labels, **_of_response(stream.get(), first_chunk)})
        self._span.end()
        if not (instruments := self._instruments):
            return
        failed = {"error.type": spans.error_type(error)} if error else {}
        instruments.duration.record(time.perf_counter() - self._started, {**labels, **failed})
        if self._times_chunk and first_chunk is not None:
            instruments.first_chunk.record(first_chunk, labels)
        if self._counts_tokens and stream:
            for kind, count in (("input", stream.usage.input_tokens), ("output", stream.usage.output_tokens)):
                if count:
                    instruments.tokens.record(count, {**labels, "gen_ai.token.type": kind})

    def _labels(self, stream: StreamedResponse | None) -> Attributes:
        """Of a list of models, they name the one that answered."""
        provider, name = names_of(self._model, len(stream.failed_attempts or ()) if stream else 0)
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": name,
        }


def _of_response(response: ModelResponse, first_chunk: float | None) -> Attributes:
    found = {
        "gen_ai.response.id": response.provider_response_id,
        "gen_ai.response.model": response.model_name,
        "gen_ai.response.finish_reasons": response.finish_reason and [response.finish_reason],
        "gen_ai.response.time_to_first_chunk": first_chunk,
        **response.usage.opentelemetry_attributes(),
    }
    return {name: value for name, value in found.items() if value is not None}


def _is_instrumented(model: Model) -> bool:
    if isinstance(model, FallbackModel):
        return any(map(_is_instrumented, model.models))
    return isinstance(model, InstrumentedModel) or (
        isinstance(model, WrapperModel) and _is_instrumented(model.wrapped)
    )
