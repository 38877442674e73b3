"""Logs events and sends the Django signals for them, after the commit."""

import logging
from collections.abc import Iterable
from typing import Any

from agents_app import signals
from agents_app.models import Fiber, Submission, ToolCall, prepared
from agents_app.models.fiber import Kind
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context
from agents_app.runtime.process import db, dispatch
from agents_app.wire.text import Json

logger = logging.getLogger("agents_app.events")

Row = Submission | Fiber | ToolCall

_SUBJECTS: dict[str, tuple[str, Any]] = {
    "turn": ("submission", Submission),
    "fiber": ("fiber", Fiber),
    "approval": ("approval", ToolCall),
}


def emit(event: str, agent: AgentLike, row: Row) -> None:
    if isinstance(row, ToolCall):
        agent._approval_changed(row)
    emit_all(event, agent, [row])


def emit_all(event: str, agent: AgentLike, rows: Iterable[Row]) -> None:
    """Emit the event for several rows of one conversation. A queryset is only read if someone listens."""
    if logger.isEnabledFor(logging.INFO):
        about = {"event": event, "conversation": str(agent._address)}
        records = [{**about, "id": str(row), "status": str(row.status)} for row in rows]
        db.after_commit(lambda: _log(records))
    if getattr(signals, event).has_listeners(type(agent)):
        # A signal's own fiber sends no signal, or a failing receiver would trigger itself.
        _queue([_about(event, row) for row in rows if getattr(row, "kind", None) != Kind.SIGNAL])


def emit_handover(agent: AgentLike, conversation_pk: int, reason: str) -> None:
    """The signal carries the reason, since the conversation may be handed back before it is sent."""
    event, address = "handover_requested", str(agent._address)
    record = {"event": event, "conversation": address, "id": str(conversation_pk), "status": "handed-over"}
    db.after_commit(lambda: _log([record]))
    if signals.handover_requested.has_listeners(type(agent)):
        run = context.current_run()
        cause = {"source": run.source, "depth": run.depth} if run else {}
        _queue([_fiber(conversation_pk, {"signal": event, "arguments": {"reason": reason}}, **cause)])


def _queue(fibers: list[Fiber]) -> None:
    if fibers:
        prepared.insert(*fibers)
        dispatch.notify(dispatch.Queue(fibers[0].conversation_id, Kind.SIGNAL))


def _log(records: list[Json]) -> None:
    for record in records:
        logger.info("%(event)s %(conversation)s %(id)s %(status)s", record, extra=record)


def _about(event: str, row: Row) -> Fiber:
    cause = row.submission if isinstance(row, ToolCall) else row
    inherited = {"source": cause.source, "depth": cause.depth, "trace_context": cause.trace_context}
    return _fiber(row.conversation_id, {"signal": event, "row": row.pk}, **inherited)


def _fiber(conversation_pk: int, payload: Json, **cause: Any) -> Fiber:
    """A signal is sent from a fiber, because receivers may be slow and a crash must not lose it."""
    return Fiber(
        conversation_id=conversation_pk,
        kind=Kind.SIGNAL,
        lane=Kind.SIGNAL,
        callback="_send_signal",
        payload=payload,
        **cause,
    )


def send_signal(agent: AgentLike, payload: Json) -> None:
    arguments = {"agent": agent, **payload.get("arguments", {})}
    if "row" in payload:
        keyword, model = _SUBJECTS[payload["signal"].partition("_")[0]]
        arguments[keyword] = model.objects.get(pk=payload["row"])
    for _, outcome in getattr(signals, payload["signal"]).send_robust(type(agent), **arguments):
        if isinstance(outcome, Exception):
            raise outcome
