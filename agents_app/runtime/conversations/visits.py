"""A visitor's time on the site, from their first page until they sign in or out.

The session holds a random key, which their conversations record. The session's own key would not do: it
changes at sign-in, and with every write to a signed cookie.
"""

import ipaddress
from typing import Any
from uuid import uuid4
from zlib import crc32

from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.db import connections
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext_lazy as _

from agents_app.models import Conversation, VisitorEvent, prepared, sql
from agents_app.models.base import alias
from agents_app.models.visitor_event import Kind
from agents_app.runtime.conversations import feedback
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.visitors import Visitor
from agents_app.runtime.process import db

SESSION_KEY = "_agents_visitor"


def find(request: HttpRequest) -> Visitor | None:
    key = getattr(request, "session", {}).get(SESSION_KEY)
    return Visitor(key, _network(request)) if key and not _endings(key) else None


def begin(request: HttpRequest) -> Visitor:
    """The request's visitor, who is new if the session has none. Only the session is written."""
    if not hasattr(request, "session"):
        raise ImproperlyConfigured("allow_visitors needs Django's SessionMiddleware.")
    if visitor := find(request):
        return visitor
    key = request.session[SESSION_KEY] = uuid4().hex
    return Visitor(key, _network(request))


def assign(conversation_pk: int, visitor: Visitor) -> None:
    """Call it in the transaction that creates the conversation."""
    # If the visit is ending, or has ended since the request was authorized, it would never pass to the user.
    if _lock(sql.TRY_SHARING_PAIR, visitor.key) is False or _endings(visitor.key):
        raise PermissionDenied(_("You have signed in or out meanwhile. Try again."))
    Conversation.objects.filter(pk=conversation_pk).update(visitor=visitor.key)


def signed_in(request: Any, user: Any, **kwargs: Any) -> None:
    """Pass the visitor's conversations to the user."""
    if not (key := _end(request)):
        return
    with db.atomic():
        theirs = Conversation.objects.of_visitor(key)
        for pk in list(theirs.locked().order_by("pk").values_list("pk", flat=True)):
            with lock_conversation(pk) as conversation:
                theirs.filter(pk=pk).update(owner=user.pk, visitor="")
                feedback.pass_to(user, conversation)
                conversation.bump_version()  # Open sockets then reconnect, with the new cookie.


def signed_out(request: Any, **kwargs: Any) -> None:
    _end(request)


def _end(request: Any) -> str | None:
    # Libraries for token logins send Django's signals with no session, or no request.
    key: str | None = getattr(request, "session", {}).pop(SESSION_KEY, None)
    if key:
        with db.atomic():
            _lock(sql.LOCK_PAIR, key)  # Waits for conversations that are being created.
            VisitorEvent.objects.create(kind=Kind.END, visitor=key)
    return key


def _lock(statement: str, visitor: str) -> object:
    """A visitor has no row to lock. On SQLite every transaction already excludes all others."""
    if connections[alias()].vendor != "postgresql":
        return None
    return prepared.fetch(statement, [crc32(name.encode()) >> 1 for name in (SESSION_KEY, visitor)])[0][0]


@prepared.select
def _endings(visitor: str) -> QuerySet[VisitorEvent, Any]:
    return VisitorEvent.objects.filter(visitor=visitor, kind=Kind.END).values_list("pk")[:1]


def _network(request: HttpRequest) -> str:
    """Never from X-Forwarded-For, which a client can write. The ASGI server knows which proxy to trust."""
    return salted_hmac("agents_app.network", _subnet(request.META.get("REMOTE_ADDR") or "")).hexdigest()[:32]


def _subnet(address: str) -> str:
    """One IPv6 subscriber has a whole /64. Clients whose address is unknown all count as one."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return ""
    if parsed.version == 4:
        return str(parsed)
    return str(parsed.ipv4_mapped or ipaddress.ip_network((int(parsed), 64), strict=False))
