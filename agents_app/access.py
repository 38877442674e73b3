"""Authorization: the default rule, the checks that call `authorize`, and tokens for cookieless clients."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.core import signing
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.crypto import constant_time_compare, salted_hmac
from django.utils.translation import gettext_lazy as _

from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation, prepared
from agents_app.models.conversation import Address, ConversationQuerySet
from agents_app.runtime.conversations import creating, limits, tenants, visits
from agents_app.runtime.definitions import arguments, newer_names, visitors
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.definitions.visitors import Visitor
from agents_app.runtime.execution import user_code

_SALT = "agents_app.token"
_FILES_SALT = "agents_app.files"
_FILES_KEY_SECONDS = 1800
# Only random UUIDs: one made from a clock or a name could be guessed before the server uses it.
_RANDOM_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", re.I)
_REFUSALS = {
    "approve": _("You may not approve here."),
    "cancel": _("You may not cancel here."),
    "clear": _("You may not clear here."),
    "create": _("You may not create here."),
    "delete": _("You may not delete here."),
    "edit": _("You may not edit here."),
    "feedback": _("You may not give feedback here."),
    "read": _("You may not read here."),
    "rename": _("You may not rename here."),
    "send": _("You may not send here."),
}


def owner_may(agent: Any, user: Any, action: str) -> bool:
    is_visitor = isinstance(user, Visitor) and visitors.are_allowed(agent)
    # RPC methods are written for a `self.user`, and have no `allow_untrusted`.
    if not (user.is_authenticated or (is_visitor and action != "rpc")) or action == "set_state":
        return False
    for owner, visitor in _owners(*agent._address):
        return bool((owner, visitor) == (None, user.key) if is_visitor else owner == user.pk)
    if visitors.is_reserved(agent.name):
        return visitors.are_allowed(agent)
    return not is_visitor and agent.client_can_create and bool(_RANDOM_UUID.fullmatch(agent.name))


def owned_by(user: Any) -> ConversationQuerySet:
    """The conversations of a user or a visitor, with every agent. Any other anonymous user has none."""
    if isinstance(user, Visitor):
        return Conversation.objects.of_visitor(user.key)
    return (
        Conversation.objects.filter(owner=user.pk) if user.is_authenticated else Conversation.objects.none()
    )


def user_of_session(agent: Any, request: HttpRequest) -> Any:
    """The request's user, or else its visitor if this agent, or agent class, allows those."""
    user = getattr(request, "user", None) or AnonymousUser()
    if user.is_authenticated or not visitors.are_allowed(agent):
        return user
    return visits.find(request) or user


def user_of_page(agent: Any, request: HttpRequest) -> Any:
    """As `user_of_session`, but someone who is new becomes a visitor. A socket could not set the cookie."""
    user = getattr(request, "user", None) or AnonymousUser()
    return user if user.is_authenticated or not visitors.are_allowed(agent) else visits.begin(request)


def new_name(agent: Any) -> str:
    """A name under which a client may create a conversation, if this agent lets it create any."""
    return visitors.new_name() if visitors.are_allowed(agent) else str(uuid4())


def listed_for(agent: AgentLike, user: Any, tenant: str) -> ConversationQuerySet:
    """This person's conversations with the agent, latest first, without those of other tenants."""
    rows = owned_by(user).listed(agent._address.agent)
    return rows.filter(tenant__in=[tenant, ""]) if tenant else rows


def own_name(agent_class: Any, request: HttpRequest) -> str:
    """The name of the viewer's latest conversation with the agent, or else of one that they may create."""
    user, unused = user_of_page(agent_class, request), agent_class(new_name(agent_class))
    tenant = client_tenant(unused, request)
    for name in listed_for(unused, user, tenant).values_list("name", flat=True)[:1]:
        return name
    name = visitors.first_name(agent_class.slug, user, tenant)
    if not visitors.are_allowed(agent_class):
        name = name.removeprefix(visitors.PREFIX)
    is_known = user.is_authenticated or isinstance(user, Visitor)
    return name if is_known and not _owners(agent_class.slug, name) else unused.name


@prepared.select
def _owners(agent: str, name: str) -> QuerySet[Conversation, Any]:
    return Conversation.objects.at(Address(agent, name)).values_list("owner", "visitor")


def require(agent: AgentLike, user: Any, action: str) -> None:
    if not user_code.call_blocking(agent.authorize, user, action):
        raise PermissionDenied(_REFUSALS.get(action) or f"You may not {action.replace('_', ' ')} here.")


def allows(agent: AgentLike, user: Any, *actions: str) -> bool:
    try:
        for action in actions:
            require(agent, user, action)
    except PermissionDenied:
        return False
    return True


@dataclass(frozen=True)
class Permit:
    """Permission for one write, and to create the conversation if it does not exist."""

    agent: AgentLike
    user: Any
    action: str
    existing_pk: int | None
    tenant: str = ""

    def conversation_pk(self) -> int:
        """Call it in the write's own transaction, so that a write which is refused leaves no row."""
        if self.existing_pk is not None:
            return self.existing_pk
        limits.admit_conversation(self.user)
        owner = self.user if self.user.is_authenticated else None
        pk, created = creating.ensure(self.agent, owner=owner, tenant=self.tenant)
        if not created:
            require(self.agent, self.user, self.action)
        elif isinstance(self.user, Visitor):
            visits.assign(pk, self.user)
        return pk


def require_to_write(
    agent: AgentLike, user: Any, action: str, request: HttpRequest | None = None, known_pk: int | None = None
) -> Permit:
    """As `require`, for an action that needs the conversation to exist.

    A `known_pk` saves a query. It is for a write that locks that row, and so fails if it has been deleted.
    """
    # Look it up first. If it were created in between, `authorize` would have approved only an unused name.
    pk = known_pk or Conversation.objects.pk_at(agent._address)
    require(agent, user, action)
    if pk is not None:
        return Permit(agent, user, action, pk)
    require(agent, user, "create")
    return Permit(agent, user, action, None, client_tenant(agent, request))


def client_tenant(agent: Any, request: HttpRequest | None) -> str:
    if request is None or not newer_names.has_hook(agent, "get_client_tenant", "request"):
        return ""
    return tenants.check(user_code.call_blocking(agent.get_client_tenant, request))


def exists_and_allows(agent: AgentLike, user: Any, action: str) -> bool:
    """As `require`, for an action that has nothing to do unless the conversation exists."""
    exists = Conversation.objects.at(agent._address).exists()
    require(agent, user, action)
    return exists


def issue_token(address: Address, user: Any, max_age: object) -> str:
    if getattr(user, "pk", None) is None:
        raise InvalidInput(f"A token needs a saved user, not {user!r}.")
    until = time.time() + arguments.seconds(max_age, "max_age")
    return signing.dumps(_claims(address, user, until), salt=_SALT)


def _claims(address: Address, user: Any, until: float) -> dict[str, Any]:
    return {"for": str(address), "user": str(user.pk), "key": next(_keys(user)), "until": until}


def is_issued(token: str) -> bool:
    """Whether the token came from `issue_token`, even if it is no longer valid."""
    try:
        signing.loads(token, salt=_SALT)
    except (signing.BadSignature, UnicodeError):
        return False
    return True


def users_key_to_files(address: Address, user: Any) -> str:
    """For a token of the site's own, whose expiry is unknown. It is rounded, so that URLs stay the same."""
    until = (time.time() // _FILES_KEY_SECONDS + 2) * _FILES_KEY_SECONDS
    return signing.Signer(salt=_FILES_SALT).sign_object(_claims(address, user, until))


def key_to_files(token: str) -> str:
    """A key for file URLs, which people copy. It expires with the token, and gives access only to files."""
    return signing.Signer(salt=_FILES_SALT).sign_object(signing.loads(token, salt=_SALT))


def user_of_token(address: Address, token: str, *, is_key_to_files: bool = False) -> Any:
    signer = signing.Signer(salt=_FILES_SALT) if is_key_to_files else signing.TimestampSigner(salt=_SALT)
    try:
        claims = signer.unsign_object(token)
    except (signing.BadSignature, UnicodeError):
        raise PermissionDenied("The token is not valid.") from None
    if claims["for"] != str(address):
        raise PermissionDenied("The token is for another conversation.")
    if claims["until"] <= time.time():
        raise PermissionDenied("The token has expired.")
    user = get_user_model()._default_manager.filter(pk=claims["user"]).first()
    if not (
        user and user.is_active and any(constant_time_compare(claims["key"], key) for key in _keys(user))
    ):
        raise PermissionDenied("The token has been revoked.")
    return user


def _keys(user: Any) -> Iterator[str]:
    """Keys derived from the password hash, the current one first. A new password revokes all tokens."""
    # A user model with a hash of its own may have no fallbacks, or fewer.
    hashes = [user.get_session_auth_hash(), *getattr(user, "get_session_auth_fallback_hash", list)()]
    for secret in [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]:
        for auth_hash in hashes:
            yield salted_hmac(_SALT, auth_hash, secret, algorithm="sha256").hexdigest()[:16]
