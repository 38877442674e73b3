"""Carries a trace from the code that records work to the runner, as text in the work's row."""

from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

T = TypeVar("T")

_W3C = TraceContextTextMapPropagator()  # Not the site's propagators: baggage may hold personal data.
_HEADERS = ("traceparent", "tracestate")


def current() -> str | None:
    """The default of a row's `trace_context`. A migration imports it."""
    return dump(trace.get_current_span())


def dump(span: trace.Span) -> str | None:
    if not span.get_span_context().is_valid:
        return None
    headers: dict[str, str] = {}
    _W3C.inject(headers, trace.set_span_in_context(span))
    return " ".join(headers[name] for name in _HEADERS if name in headers)


def load(stored: str | None) -> Context:
    """Text that is not valid gives an empty context, in which a new trace starts."""
    return _W3C.extract(dict(zip(_HEADERS, (stored or "").split(" ", 1), strict=False)), Context())


def continuing(stored: str | None) -> AbstractContextManager[object]:
    """Work that the block records joins that trace."""
    if not stored:
        return nullcontext()
    return trace.use_span(trace.get_current_span(load(stored)))


def carrying(coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Keeps a coroutine in the caller's trace, for a task that inherits no context variables."""
    stored = current()

    async def run() -> T:
        with continuing(stored):
            return await coroutine

    return run() if stored else coroutine
