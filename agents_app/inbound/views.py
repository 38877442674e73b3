"""`on_request`, and the JSON routes for submissions."""

import json
import logging
from contextlib import nullcontext
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase

from agents_app import access
from agents_app.conf import conf
from agents_app.exceptions import Conflict, InvalidInput, LimitReached
from agents_app.inbound import sending
from agents_app.inbound.file_addresses import addressed
from agents_app.inbound.guard import client_route, json_body, json_response, refusal, with_agent
from agents_app.models import Source, Submission
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, user_code
from agents_app.runtime.process import db
from agents_app.runtime.turns import ending
from agents_app.wire import addresses
from agents_app.wire.files import references_in
from agents_app.wire.messages import text_of
from agents_app.wire.requests import typed_messages
from agents_app.wire.text import dumps, identifier

logger = logging.getLogger(__name__)


@with_agent
def on_request(request: HttpRequest, agent: AgentLike, path: str = "") -> HttpResponseBase:
    run = context.Run(agent=agent, kind="request", source=Source.WEBHOOK)
    try:
        with context.running(run), agent.context() if agent._overrides("on_request") else nullcontext():
            response: HttpResponseBase = user_code.call_blocking(agent.on_request, request)
    except (InvalidInput, LimitReached) as error:  # What the caller sent could not be stored.
        logger.warning("A request to %s was refused: %s", agent._address, error)
        return refusal(error)
    return response


@client_route("POST")
def submit(request: HttpRequest, agent: AgentLike, user: Any) -> HttpResponse:
    body = json_body(request)
    if not (messages := typed_messages(body.get("messages") or [], max_bytes=conf().MAX_MESSAGE_BYTES)):
        raise InvalidInput('The request needs messages, such as {"messages": "Hello"}.')
    chat = sending.parse(request, {**body, "messages": messages, "trigger": None})
    if (submission := sending.send(request, agent, user, chat).submission) is None:
        raise Conflict("The conversation has these messages already.")
    return json_response(
        {**_shown(submission), "accepted": submission.accepted}, 202 if submission.accepted else 200
    )


@client_route("GET")
def inspect(request: HttpRequest, agent: AgentLike, user: Any, submission_id: str) -> HttpResponse:
    exists = access.exists_and_allows(agent, user, "read")
    return _found(request, agent, submission_id) if exists else _not_found()


@client_route("POST")
def cancel(request: HttpRequest, agent: AgentLike, user: Any, submission_id: str) -> HttpResponse:
    if not access.exists_and_allows(agent, user, "cancel"):
        return _not_found()
    db.retry_on_lock_timeout(ending.cancel, agent, identifier(submission_id, "A submission's id"))
    return _found(request, agent, submission_id, with_reply=False)


def _found(
    request: HttpRequest, agent: AgentLike, submission_id: str, *, with_reply: bool = True
) -> HttpResponse:
    rows = Submission.objects.filter(**agent._address.filter)
    if (submission := rows.named(identifier(submission_id, "A submission's id"))) is None:
        return _not_found()
    # From the history, so that what was cleared or cut is not handed out again.
    stored = submission.conversation.messages.visible().filter(message_id=submission.reply_id).history()
    message = stored[0] if stored and not submission.is_open else None
    if message and with_reply and references_in([message]):
        text = dumps(addresses.with_addresses(message))
        message = json.loads(addressed(text, request, request.path.rsplit("/", 2)[0]))
    reply = {"message": message, "text": text_of(message)} if with_reply else {}
    return json_response({**_shown(submission), **reply})


def _shown(submission: Submission) -> dict[str, Any]:
    return {
        "submission_id": submission.submission_id,
        "request_id": submission.request_id,
        "status": submission.status,
        "error": submission.public_error,
    }


def _not_found() -> HttpResponse:
    return json_response({"error": "There is no such submission."}, 404)
