"""What each of the product's HTTP routes does first: find the agent and the user, and check CSRF."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied
from django.db import Error
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.http.request import HttpHeaders
from django.middleware.csrf import get_token
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_http_methods

from agents_app import access
from agents_app.conf import conf
from agents_app.exceptions import Conflict, InvalidInput, LimitReached, UnknownAgent
from agents_app.inbound.credentials import token_of, user_of_token
from agents_app.models.conversation import Address
from agents_app.runtime.conversations import limits
from agents_app.runtime.definitions.agents import AgentLike, agent_at
from agents_app.runtime.process import db, db_connections, outages
from agents_app.wire.text import Json, TooLarge, dumps, parse_request

logger = logging.getLogger(__name__)

View = Callable[..., HttpResponseBase]


STATUSES: dict[type[Exception], int] = {
    PermissionDenied: 403,
    Conflict: 409,
    TooLarge: 413,
    LimitReached: 429,
}


def json_response(value: object, status: int = 200) -> HttpResponse:
    return HttpResponse(dumps(value), content_type="application/json", status=status)


def refusal(error: Exception) -> HttpResponse:
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 400)
    response = json_response({"error": str(error)}, status)
    if isinstance(error, LimitReached):
        response["Retry-After"] = limits.RETRY_AFTER_SECONDS
    return response


def json_body(request: HttpRequest) -> Json:
    # Not `request.body`: Django's limit for forms is less than a long transcript.
    limit = conf().MAX_REQUEST_BYTES
    return parse_request(request.read(limit + 1), "The request's body", max_bytes=limit)


def own_transactions(view: View) -> View:
    """Runs the view outside the site's `ATOMIC_REQUESTS`, and answers an outage with a 503."""

    @wraps(view)
    def entry(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            with outages.waiting_for(outages.REQUEST_SECONDS):
                return view(request, *args, **kwargs)
        except Error as error:
            if not outages.is_outage(error):
                raise
            db_connections.retire_after(error)
            logger.warning("A request to %s met an outage: %s", request.path, error)
            response = json_response({"error": "The database is unavailable. Try again later."}, 503)
            response["Retry-After"] = outages.RETRY_AFTER_SECONDS
            return response

    # A turn cannot run until it has been committed, and SQLite's write lock is not to be held for long.
    return db.non_atomic_requests(entry)


def with_agent(view: View) -> View:
    """Calls `view(request, agent, ...)`, outside the site's `ATOMIC_REQUESTS`, login and CSRF checks."""

    @wraps(view)
    def entry(request: HttpRequest, agent: str, name: str, **kwargs: Any) -> HttpResponseBase:
        try:
            handle = agent_at(Address(agent, name))
        except (UnknownAgent, InvalidInput) as error:
            return json_response({"error": str(error)}, 400)
        return view(request, handle, **kwargs)

    return own_transactions(login_not_required(csrf_exempt(entry)))


def _checking_csrf(view: View) -> View:
    """A refusal gives the header to send, since a sign-in outdates the token of a page that is open.

    Other origins cannot read it.
    """

    def entry(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response = csrf_protect(view)(request, *args, **kwargs)
        # With no secret, `get_token` would make one, which would replace a cookie that SameSite held back.
        if not getattr(request, "csrf_processing_done", False) and "CSRF_COOKIE" in request.META:
            name = HttpHeaders.parse_header_name(settings.CSRF_HEADER_NAME)
            response["X-Agents-CSRF"] = f"{name}={get_token(request)}"
        return response

    return entry


def client_route(*methods: str) -> Callable[[View], View]:
    """Calls `view(request, agent, user, ...)`, and answers its refusals as JSON."""

    def decorate(view: View) -> View:
        @wraps(view)
        def entry(request: HttpRequest, agent: AgentLike, **kwargs: Any) -> HttpResponseBase:
            try:
                if token := token_of(request):
                    return view(request, agent, user_of_token(request, agent._address, token), **kwargs)
                user = access.user_of_session(agent, request)
                # Without cookies or a session, there is nothing for CSRF to exploit.
                checked = _checking_csrf(view) if request.COOKIES or user.is_authenticated else view
                return checked(request, agent, user, **kwargs)
            except (PermissionDenied, InvalidInput, LimitReached) as error:
                return refusal(error)

        return with_agent(never_cache(require_http_methods(list(methods))(entry)))

    return decorate
