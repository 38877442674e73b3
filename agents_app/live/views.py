"""The history route, and the routes that answer with server-sent events."""

from functools import partial
from typing import Any

from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.translation import gettext

from agents_app import access
from agents_app.inbound import paging, sending
from agents_app.inbound.file_addresses import addressed
from agents_app.inbound.guard import client_route, json_body, json_response
from agents_app.live import frames, sse, widget
from agents_app.live.backpressure import STREAM_HEADER
from agents_app.live.following import Follower
from agents_app.live.identity import Identity
from agents_app.live.reading import Transcript, read_transcript
from agents_app.models import Conversation, Process, Submission, ToolCall
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.process import db, runners
from agents_app.runtime.tools import pending_calls
from agents_app.wire.requests import ChatRequest
from agents_app.wire.text import dumps, identifier

STREAM_HEADERS = {STREAM_HEADER: "v1", "X-Accel-Buffering": "no"}


@client_route("GET")
def history(request: HttpRequest, agent: AgentLike, user: Any, path: str = "") -> HttpResponse:
    for_widget, before = "widget" in request.GET, request.GET.get("before")
    limit = widget.PAGE if for_widget else paging.limit_of(request)
    transcript = Transcript()
    if access.exists_and_allows(agent, user, "read"):
        with db.snapshot():
            for conversation in Conversation.objects.at(agent._address):
                transcript = read_transcript(
                    conversation,
                    last=limit and limit + 1,
                    before=before and identifier(before, "`before`"),
                    for_widget=for_widget,
                )
    entries, older = transcript.fitting(for_widget=for_widget)
    if for_widget:
        page, more = widget.page(entries, user)
        body = f'{{"older":{dumps(older or more)},"messages":[{",".join(page)}]}}'
    elif limit:
        extra = max(len(entries) - len(transcript.waiting) - limit, 0)
        cursor = entries[extra].message_id if entries and (older or extra) else None
        body = f'{{"next":{dumps(cursor)},"messages":[{",".join(e.json for e in entries[extra:])}]}}'
    else:
        body = f"[{','.join(frames.transcript(entries, older and before is None))}]"
    body = addressed(body, request, request.path.removesuffix("/get-messages"))
    return HttpResponse(body, content_type="application/json")


@client_route("POST")
def chat(request: HttpRequest, agent: AgentLike, user: Any) -> HttpResponseBase:
    chat_request = sending.parse(request, json_body(request))
    if runners.under_wsgi.get() and not Process.objects.has_runner():
        runners.log_if_none_alive()
        return json_response({"error": gettext("No runner is alive, so the message was not taken.")}, 503)
    if access.exists_and_allows(agent, user, "read"):
        _take_answers(agent, user, chat_request)
    submission = sending.send(request, agent, user, chat_request).submission
    return _stream(request, agent, user, None if submission and _is_erased(submission) else submission)


@client_route("GET")
def resume(request: HttpRequest, agent: AgentLike, user: Any, chat_id: str) -> HttpResponseBase:
    if access.exists_and_allows(agent, user, "read"):
        for submission in Submission.objects.filter(**agent._address.filter).next_up():
            return _stream(request, agent, user, submission)
    return HttpResponse(status=204)


def _is_erased(submission: Submission) -> bool:
    """A repeated request gets its reply again, unless that has been cleared or cut since."""
    return (
        not submission.is_open
        and submission.chunks.exists()
        and not submission.conversation.messages.filter(message_id=submission.reply_id).exists()
    )


def _take_answers(agent: AgentLike, user: Any, chat_request: ChatRequest) -> None:
    """`useChat` answers by editing its copy of the reply. Only calls that are still pending count."""
    last = chat_request.last or {}
    parts = last["parts"] if isinstance(last.get("parts"), list) else []
    claimed = {str(part.get("toolCallId")): part for part in parts if isinstance(part, dict)}
    for call in ToolCall.objects.filter(**agent._address.filter).awaiting_answer():
        part = claimed.get(call.call_id, {})
        approved = part["approval"].get("approved") if isinstance(part.get("approval"), dict) else None
        if call.needs_approval and isinstance(approved, bool):
            access.require(agent, user, "approve")
            db.retry_on_lock_timeout(
                pending_calls.answer_approval, agent, call.call_id, approved, user=user, auto_continue=False
            )
        elif not call.needs_approval and part.get("state") in ("output-available", "output-error"):
            access.require(agent, user, "send")
            db.retry_on_lock_timeout(
                pending_calls.answer_call, agent, call.call_id, part, user=user, auto_continue=False
            )


def _stream(
    request: HttpRequest, agent: AgentLike, user: Any, submission: Submission | None
) -> HttpResponseBase:
    if not db.is_connection_isolated():
        connections.close_all()  # Django would hold this thread's until the stream ends.

    def still_allowed() -> None:
        access.require(agent, Identity(request, agent._address).user(known=user), "read")

    follower = Follower(agent._address, submission) if submission else None
    resuming = request.method == "GET"
    path = request.path.rsplit("/", 3 if resuming else 1)[0]  # Without chat/<id>/stream, or chat.
    events = sse.events(
        follower, still_allowed, partial(addressed, request=request, path=path), resuming=resuming
    )
    content = sse.for_wsgi(events) if runners.under_wsgi.get() else events
    return StreamingHttpResponse(content, content_type="text/event-stream", headers=STREAM_HEADERS)
