"""What is reported of turns and fibers. A `row` is a `Submission` or a `Fiber`, whose models import this."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone
from opentelemetry import trace
from opentelemetry.context import Context

from agents_app.telemetry import metrics, propagation, spans
from agents_app.telemetry.spans import Attributes

TURN = "turn"
OUTCOME = "agents.attempt.outcome"

_attempt: ContextVar[tuple[trace.Span, str] | None] = ContextVar("attempt_span", default=None)
"""The running attempt's span, and the name of its work."""


def claiming(row: Any) -> dict[str, str | None]:
    """Call it before a claim changes the row. Returns fields to store with the claim."""
    if instruments := metrics.instruments():
        if not row.claims:
            waited = (timezone.now() - _queued_at(row)).total_seconds()
            _after_commit(row, partial(instruments.wait.record, max(waited, 0), _labels(row)))
        elif row.lease_token:
            _after_commit(row, partial(instruments.recovered.add, 1, _labels(row)))
    return ensure_trace(row)


def ensure_trace(row: Any) -> dict[str, str | None]:
    """Give work that is in no trace a root span, which is exported at once and so outlives a crash."""
    if not (tracer := spans.tracer()):
        return {}
    if row.trace_context and not _is_new_scheduled_run(row):
        return {"trace_context": row.trace_context}  # Rows that are claimed together set the same fields.
    cause = trace.get_current_span(propagation.load(row.trace_context)).get_span_context()
    span = tracer.start_span(
        f"enqueue {_name(row)}",
        Context(),
        trace.SpanKind.PRODUCER,
        _attributes(row),
        links=[trace.Link(cause)] if cause.is_valid else None,
        start_time=int(_queued_at(row).timestamp() * 1e9),
    )
    _after_commit(row, span.end)
    return {"trace_context": propagation.dump(span)}


def _is_new_scheduled_run(row: Any) -> bool:
    """One Celery task may record thousands of these, which do not belong in its trace."""
    is_prompt = _kind(row) == TURN and row.source == "schedule" and not (row.origin_fiber or row.origin_turn)
    return not row.claims and (is_prompt or _kind(row) == "schedule")


def finished(rows: Iterable[Any]) -> None:
    if instruments := metrics.instruments():
        for row in rows:
            labels = {**_labels(row), "agents.work.status": str(row.status)}
            _after_commit(row, partial(instruments.finished.add, 1, labels))


@contextmanager
def attempt(agent: str, row: Any) -> Iterator[None]:
    """The span of one attempt, under the span that the row names."""
    if not (tracer := spans.tracer()):
        yield
        return
    attributes = {**_attributes(row, agent), "agents.attempt": row.claims, OUTCOME: "completed"}
    operation, name = _kind(row), _name(row, agent)
    if operation == TURN:
        operation = attributes["gen_ai.operation.name"] = "invoke_agent"
    span = tracer.start_span(
        f"{operation} {name}", propagation.load(row.trace_context), attributes=attributes
    )
    # Only in memory, so that what is recorded as the attempt ends, such as its hook, comes under this span.
    row.trace_context = propagation.dump(span)
    token = _attempt.set((span, name))
    with spans.running(span):
        try:
            yield
        except BaseException:
            ended("stopped")
            raise
        finally:
            _attempt.reset(token)


def ended(outcome: str, error: BaseException | str | None = None) -> None:
    """Say how the running attempt ends, unless it completes."""
    if running := _attempt.get():
        running[0].set_attribute(OUTCOME, str(outcome))
        if error:
            spans.fail(error, running[0])


def leave_invocation_to_pydantic_ai() -> None:
    """Its own `invoke_agent` span is inside the turn's, and a backend would count the two as two runs."""
    if running := _attempt.get():
        running[0].update_name(f"{TURN} {running[1]}")
        running[0].set_attribute("gen_ai.operation.name", TURN)


def _kind(row: Any) -> str:
    return str(getattr(row, "kind", TURN))


def _name(row: Any, agent: str = "") -> str:
    agent = agent or row.conversation.agent
    return agent if _kind(row) == TURN else f"{agent}.{row.callback}"


def _labels(row: Any, agent: str = "") -> Attributes:
    return {
        "gen_ai.agent.name": agent or row.conversation.agent,
        "agents.work.kind": _kind(row),
        "agents.work.source": str(row.source),
    }


def _attributes(row: Any, agent: str = "") -> Attributes:
    return {
        **_labels(row, agent),
        "gen_ai.conversation.id": str(row.conversation_id),  # Its name may be a person's address.
        "agents.work.id": row.submission_id if _kind(row) == TURN else row.fiber_id,
    }


def _queued_at(row: Any) -> Any:
    return getattr(row, "queued_at", row.created_at)


def _after_commit(row: Any, action: Callable[[], object]) -> None:
    transaction.on_commit(lambda: action(), using=row._state.db, robust=True)
