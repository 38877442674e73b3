"""`{% agent_chat %}` puts a conversation on a page, and `{% agent_conversations %}` lists the viewer's."""

from typing import Any

from django import template
from django.core.exceptions import PermissionDenied
from django.middleware.csrf import get_token
from django.urls import reverse

from agents_app import access
from agents_app.agent import Agent
from agents_app.conf import conf
from agents_app.models import Conversation
from agents_app.models.conversation import Address
from agents_app.runtime.conversations import feedback
from agents_app.runtime.definitions.agents import AgentLike, agent_at, class_for
from agents_app.runtime.definitions.tools import Tool, declared_tools
from agents_app.runtime.tools.pending_calls import is_owner

register = template.Library()

_OWN = object()  # Not None, which a variable that was meant to hold a name may be.


@register.inclusion_tag("agents_app/widget.html", takes_context=True)
def agent_chat(
    context: template.Context, agent: Agent | str, name: object = _OWN, *, title: str | None = None
) -> dict[str, Any]:
    """Takes a handle, such as `Support("customer-1")`, or an agent's slug and a conversation's name.

    With a slug alone, it shows the viewer's own conversation.
    """
    request = getattr(context, "request", None) or context.get("request")
    handle = _handle(agent, name, request)
    user = access.user_of_page(handle, request) if request and hasattr(request, "user") else None
    return {
        "agent": handle,
        "title": title,
        "request": request,
        "address": reverse("agents_app:conversation", args=[handle._address.agent, handle.name]),
        "viewer": getattr(user, "pk", None) or "",
        "page_language": getattr(request, "LANGUAGE_CODE", ""),  # Without it, the browser's is taken.
        "staff_tools": [] if user is None else _tools_for_others_to_approve(handle, user),
        "max_bytes": conf().MAX_MESSAGE_BYTES,
        "csp_nonce": _nonce(context, request),
        **(_list_route(handle._address.agent, request) if feedback.is_allowed(handle) else {}),
    }


@register.inclusion_tag("agents_app/conversations.html", takes_context=True)
def agent_conversations(
    context: template.Context, agent: Agent | str, *, title: str | None = None
) -> dict[str, Any]:
    """Takes an agent's slug, or a handle on any of its conversations."""
    request = getattr(context, "request", None) or context.get("request")
    if not (isinstance(agent, Agent | str) and agent and request):
        raise template.TemplateSyntaxError(
            "agent_conversations needs an agent's slug or a handle, and a template that is rendered with "
            f"the request. It got {agent!r}."
        )
    slug = agent if isinstance(agent, str) else agent.slug
    access.user_of_page(class_for(slug), request)  # Someone who is new may become a visitor.
    return {"slug": slug, "title": title, "csp_nonce": _nonce(context, request), **_list_route(slug, request)}


def _list_route(slug: str, request: Any) -> dict[str, str]:
    return {
        "list_url": reverse("agents_app:list", args=[slug]),
        "csrf": get_token(request) if request else "",
    }


def _nonce(context: template.Context, request: Any) -> Any:
    """Django's own, or django-csp's."""
    return context.get("csp_nonce", getattr(request, "csp_nonce", None))


def _handle(agent: object, name: object, request: Any) -> AgentLike:
    if isinstance(agent, Agent) and name in (None, _OWN):
        return agent
    if isinstance(agent, str) and agent and name is _OWN:
        if not request:
            raise template.TemplateSyntaxError(
                f"agent_chat needs a name after {agent!r}, or a template that is rendered with the request."
            )
        agent_class = class_for(agent)
        return agent_class(access.own_name(agent_class, request))
    if isinstance(agent, str) and agent and name not in (None, ""):
        return agent_at(Address(agent, str(name)))
    given = repr(agent) if name in (None, _OWN) else f"{agent!r} and {name!r}"
    raise template.TemplateSyntaxError(
        f"agent_chat needs a handle, such as Support('customer-1'), or a slug and a name. It got {given}."
    )


def _tools_for_others_to_approve(agent: AgentLike, user: Any) -> list[str]:
    """This only decides who sees buttons. The server checks each answer for itself."""
    tools = [tool for tool in declared_tools(agent) if tool.needs_approval]
    if not tools:
        return []
    try:
        access.require(agent, user, "approve")
    except PermissionDenied:
        return [tool.name for tool in tools]
    return [tool.name for tool in tools if not _may_approve(agent, tool, user)]


def _may_approve(agent: AgentLike, tool: Tool, user: Any) -> bool:
    if isinstance(tool.needs_approval, str) and not user.has_perm(tool.needs_approval):
        return False
    if tool.allow_self_approval:
        return True
    return user.is_authenticated and not is_owner(Conversation.objects.at(agent._address).first(), user)
