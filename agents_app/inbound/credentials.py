"""Bearer tokens: those of `issue_token`, and the site's own, which the agent's `authenticate` checks."""

import inspect
from copy import copy
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from agents_app import access
from agents_app.models.conversation import Address
from agents_app.runtime.definitions.agents import class_for
from agents_app.runtime.execution import user_code


def bearer_token(request: HttpRequest) -> str | None:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    return credentials.strip() if scheme.lower() == "bearer" else None


def token_of(request: HttpRequest) -> str | None:
    return request.GET.get("token") or bearer_token(request)


def user_of_token(request: Any, address: Address, token: str) -> Any:
    """Never falls back on the cookies, since a request with a token is spared the CSRF and origin checks."""
    if not (token.isascii() and token.isprintable()):  # From a URL: no header could have held it.
        raise PermissionDenied("The token is not valid.")
    if access.is_issued(token):
        user = access.user_of_token(address, token)
        request._agents_key_to_files = access.key_to_files(token)
    else:
        user = _authenticate(class_for(address.agent), _with_only_token(request, token))
        request._agents_key_to_files = access.users_key_to_files(address, user)
    return user


def key_to_files(request: HttpRequest) -> str | None:
    """What stands for the request's token in file URLs, once `user_of_token` has accepted it."""
    return getattr(request, "_agents_key_to_files", None)


def _authenticate(agent_class: Any, request: HttpRequest) -> Any:
    # An older agent may have something else called `authenticate`.
    is_hook = isinstance(inspect.getattr_static(agent_class, "authenticate"), classmethod | staticmethod)
    user = user_code.call_blocking(agent_class.authenticate, request) if is_hook else None
    if not user or isinstance(user, AnonymousUser):
        raise PermissionDenied("The token is not valid.")
    if not isinstance(user, get_user_model()) or user.pk is None:
        kind = type(user).__name__
        raise TypeError(f"{agent_class.__name__}.authenticate must return a user or None, not a {kind}.")
    if not user.is_active:
        raise PermissionDenied("The token has been revoked.")
    return user


def _with_only_token(request: HttpRequest, token: str) -> HttpRequest:
    """The same for a socket as over HTTP: the token is in the header, and nothing else names a user."""
    bare = copy(request)
    for name in ("headers", "session", "user", "auser"):
        vars(bare).pop(name, None)
    bare.COOKIES = {}
    bare.META = {**request.META, "HTTP_AUTHORIZATION": f"Bearer {token}"}
    bare.META.pop("HTTP_COOKIE", None)
    return bare
