"""The JSON routes for a person's list of conversations, and for their feedback on replies."""

from functools import wraps
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse
from django.utils.translation import gettext

from agents_app import access
from agents_app.exceptions import InvalidInput
from agents_app.inbound import paging
from agents_app.inbound.guard import View, client_route, json_body, json_response
from agents_app.models import Conversation, Feedback
from agents_app.runtime.conversations import feedback, limits, titles
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.agents import AgentLike, agent_at, classes
from agents_app.runtime.definitions.visitors import Visitor
from agents_app.runtime.process import db
from agents_app.wire.text import Json

PAGE = 20


def _for_a_whole_agent(view: View) -> View:
    """`client_route` needs a conversation. An unused name is one that no issued token opens."""

    @wraps(view)
    def entry(request: HttpRequest, agent: str) -> HttpResponseBase:
        return view(request, agent=agent, name=access.new_name(classes.get(agent)))

    return entry


@_for_a_whole_agent
@client_route("GET", "POST")
def conversations(request: HttpRequest, new: AgentLike, user: Any) -> HttpResponse:
    if not (user.is_authenticated or isinstance(user, Visitor)):
        raise PermissionDenied(gettext("Sign in to see your conversations."))
    if request.method == "POST":
        permit = access.require_to_write(new, user, "create", request)
        return json_response(_shown(db.retry_on_lock_timeout(_create, permit), user), 201)
    rows = access.listed_for(new, user, access.client_tenant(new, request))
    limit = paging.limit_of(request) or PAGE
    if cursor := request.GET.get("before"):
        rows = rows.filter(paging.before(cursor))
    page = list(rows[: limit + 1])
    readable = (row for row in page[:limit] if access.allows(agent_at(row.address), user, "read"))
    return json_response(
        {
            "conversations": [_shown(row, user) for row in readable],
            "next": paging.cursor_at(page[limit - 1]) if len(page) > limit else None,
            "can_create": access.allows(new, user, "create"),
        }
    )


@client_route("PATCH", "DELETE")
def conversation(request: HttpRequest, agent: AgentLike, user: Any) -> HttpResponse:
    # Look it up first. If it were created in between, `authorize` would have approved only an unused name.
    pk = Conversation.objects.pk_at(agent._address)
    if request.method == "DELETE" and not _allows_deletion(agent):
        raise PermissionDenied(gettext("This agent's conversations cannot be deleted."))
    for action in ("read", "delete" if request.method == "DELETE" else "rename"):
        access.require(agent, user, action)
    try:
        if pk is None:
            raise Conversation.DoesNotExist
        if request.method == "DELETE":
            db.retry_on_lock_timeout(_delete, pk, user)
            return HttpResponse(status=204)
        title = titles.check(json_body(request).get("title"))
        return json_response(_shown(db.retry_on_lock_timeout(_rename, pk, title), user))
    except Conversation.DoesNotExist:
        return json_response({"error": gettext("There is no such conversation.")}, 404)


@client_route("GET", "POST")
def feedback_on_replies(request: HttpRequest, agent: AgentLike, user: Any) -> HttpResponse:
    if not feedback.is_allowed(agent):
        raise PermissionDenied(gettext("This agent takes no feedback."))
    exists = access.exists_and_allows(agent, user, "read")
    if request.method == "GET":
        rows = Feedback.objects.filter(**agent._address.filter, user=feedback.giver(user)).order_by("pk")
        given = list(rows.values("message_id", "rating", "comment")) if exists else []
        return json_response({"feedback": given, "can_give": access.allows(agent, user, "feedback")})
    access.require(agent, user, "feedback")
    if "rating" not in (body := json_body(request)):
        raise InvalidInput('The request needs a rating: "up", "down", or null to withdraw it.')
    if not exists:
        raise feedback.no_reply()
    message_id = body.get("message_id")
    row = db.retry_on_lock_timeout(
        feedback.give, agent, message_id, body["rating"], user=user, comment=body.get("comment")
    )
    return json_response(
        {"message_id": message_id, "rating": row and row.rating, "comment": row.comment if row else ""}
    )


def _create(permit: access.Permit) -> Conversation:
    limits.admit_new_chat(permit.user)
    return Conversation.objects.get(pk=permit.conversation_pk())


def _rename(pk: int, title: str) -> Conversation:
    with lock_conversation(pk) as row:
        titles.choose(row, title)
    return row


def _allows_deletion(agent: AgentLike) -> bool:
    """`authorize` is not enough: one written before there was a `delete` may allow all actions."""
    return getattr(agent, "client_can_delete", False) is True


def _delete(pk: int, user: Any) -> None:
    with lock_conversation(pk) as row:
        limits.admit_deletion(user, row)
        row.delete()


def _shown(row: Conversation, user: Any) -> Json:
    agent = agent_at(row.address)
    return {
        "name": row.name,
        "title": row.title,
        "updated_at": row.updated_at.isoformat(),
        "url": reverse("agents_app:conversation", args=row.address),
        "can_rename": access.allows(agent, user, "rename"),
        "can_delete": _allows_deletion(agent) and access.allows(agent, user, "delete"),
    }
