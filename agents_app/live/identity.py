"""Identifies the user of a socket or a stream. Nothing is cached, so a logout takes effect at once."""

from copy import copy
from importlib import import_module
from io import BytesIO
from typing import Any, Self
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.http import is_same_domain

from agents_app import access
from agents_app.inbound.credentials import token_of, user_of_token
from agents_app.models.conversation import Address
from agents_app.runtime.definitions.agents import class_for


class _SessionCopy(dict[str, Any]):
    """A socket cannot set a cookie, so replacing the session's key would sign its user out."""

    def cycle_key(self) -> None:
        """Left to the next HTTP request, as is `flush`."""

    flush = cycle_key


class Identity:
    def __init__(self, request: HttpRequest, address: Address) -> None:
        self.request = request
        self._address = address
        self._token = token_of(request)

    @classmethod
    def of_socket(cls, scope: Any, address: Address) -> Self:
        scheme = "https" if scope.get("scheme") in ("wss", "https") else "http"
        return cls(ASGIRequest({**scope, "method": "GET", "scheme": scheme}, BytesIO()), address)

    def user(self, *, known: Any = None) -> Any:
        """`known` is the user that the site's middleware found.

        It is used if there is no token or session.
        """
        if self._token:
            return user_of_token(self.request, self._address, self._token)
        if not (key := self.request.COOKIES.get(settings.SESSION_COOKIE_NAME)):
            return known or AnonymousUser()
        request: Any = copy(self.request)
        request.session = _SessionCopy(import_module(settings.SESSION_ENGINE).SessionStore(key).items())
        request.user = auth.get_user(request)
        return access.user_of_session(class_for(self._address.agent), request)

    def may_be_forged(self) -> bool:
        """Whether another site's page could have opened this socket with the visitor's cookies."""
        if self._token or not self.request.COOKIES:
            return False
        try:
            return not self._is_trusted(self.request.headers.get("Origin", "").lower())
        except (DisallowedHost, ValueError):
            return True

    def _is_trusted(self, origin: str) -> bool:
        scheme, host = urlsplit(origin)[:2]
        # Daphne does not say whether a socket is secure, so https is always taken for the site's own.
        if host == self.request.get_host().lower() and scheme in ("https", self.request.scheme):
            return True
        csrf = CsrfViewMiddleware(HttpResponse)
        patterns = csrf.allowed_origin_subdomains.get(scheme, [])
        return origin in csrf.allowed_origins_exact or any(is_same_domain(host, p) for p in patterns)
