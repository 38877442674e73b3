"""Starts and ends spans, and keeps the text of errors out of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from opentelemetry import trace

from agents_app.conf import conf

SCOPE = "agents_app"

Attributes = dict[str, Any]


def tracer() -> trace.Tracer | None:
    """None until the site has set up an SDK, which it may do at any time."""
    return _tracer_of(trace.get_tracer_provider())


@lru_cache(1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    is_sdk = not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return provider.get_tracer(SCOPE) if is_sdk else None


@contextmanager
def running(span: trace.Span) -> Iterator[None]:
    """The span is current in the block, and ends with it."""
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except Exception as error:
            fail(error, span)
            raise


def fail(error: BaseException | str, span: trace.Span | None = None) -> None:
    """Mark a span, by default the current one. `error` is an exception, or a fixed word for the cause."""
    span = span or trace.get_current_span()
    if span.is_recording():
        span.set_attribute("error.type", error_type(error))
        span.set_status(trace.StatusCode.ERROR)
        if isinstance(error, BaseException) and conf().TRACE_CONTENT:  # Its message may quote anything.
            span.record_exception(error)


def error_type(error: BaseException | str) -> str:
    return error if isinstance(error, str) else type(error).__qualname__
