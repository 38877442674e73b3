"""Carries a provider's id for one delivery of an event to the work that the event starts, for search."""

from contextvars import ContextVar

from agents_app.wire.text import MAX_ID_LENGTH, plain

_latest: ContextVar[tuple[str, str] | None] = ContextVar("webhook_delivery", default=None)


def remember(event_id: str, delivery_id: str) -> None:
    _latest.set((event_id, plain(delivery_id)[:MAX_ID_LENGTH]))


def fields_for(idempotency_key: str | None) -> dict[str, str]:
    """The key must contain the event's id, since a WSGI thread keeps its context for the next request."""
    if idempotency_key and (latest := _latest.get()) and latest[0] in idempotency_key:
        return {"delivery_id": latest[1]}
    return {}
