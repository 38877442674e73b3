"""Takes a client's chat request, from a socket or over HTTP."""

from functools import partial
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from agents_app import access
from agents_app.conf import conf
from agents_app.exceptions import Conflict
from agents_app.inbound.language import language_of
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.process import db, event_loop, group_commit, priority
from agents_app.runtime.turns import sends
from agents_app.runtime.worker import runner
from agents_app.wire.messages import new_id
from agents_app.wire.requests import ChatRequest
from agents_app.wire.text import Json, identifier


def accept(permit: access.Permit, chat: ChatRequest, *, run_here: bool) -> sends.Receipt:
    """Within a transaction. Only under the lock is it known whether the request needs `edit` too."""
    return sends.accept(
        permit.agent,
        permit.conversation_pk(),
        chat,
        user=permit.user,
        before_cutting=partial(_require_edit, permit),
        run_here=run_here,
    )


def _require_edit(permit: access.Permit) -> None:
    group_commit.leave_group()
    access.require(permit.agent, permit.user, "edit")


def parse(request: HttpRequest, body: Json) -> ChatRequest:
    key = request.headers.get("Idempotency-Key")
    request_id = new_id() if key is None else identifier(key.strip().strip('"'), "The Idempotency-Key")
    return ChatRequest.parse(
        request_id, body, max_bytes=conf().MAX_MESSAGE_BYTES, language=language_of(request)
    )


def send(request: HttpRequest, agent: AgentLike, user: Any, chat: ChatRequest) -> sends.Receipt:
    priority.pause_background()
    permit = access.require_to_write(agent, user, "send", request)
    # A WSGI process may be recycled after any request, so it starts no turns.
    run_here = (
        isinstance(request, ASGIRequest) and not db.is_connection_isolated() and runner.reserve_live_turn()
    )
    committed = None
    try:
        committed = receipt = db.retry_on_lock_timeout(accept, permit, chat, run_here=run_here)
    finally:
        if run_here:
            event_loop.call_soon(runner.follow_up, committed)
    if receipt.dropped:
        raise Conflict(_("The message was not taken, because a reply is under way."))
    return receipt
