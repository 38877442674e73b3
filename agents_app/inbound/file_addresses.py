"""Where a client fetches a message's files."""

from contextlib import suppress
from urllib.parse import quote

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest

from agents_app.inbound.credentials import key_to_files
from agents_app.wire import addresses


def addressed(text: str, request: HttpRequest, path: str) -> str:
    """Completes the addresses in some JSON, for a client that reached the conversation at `path`."""
    if addresses.BASE not in text:
        return text
    key = f"key={key}&" if (key := key_to_files(request)) else ""  # An <img> sends no header.
    return text.replace(
        addresses.BASE, f"{_origin(request)}{quote(path.rstrip('/'))}/{addresses.ROUTE}?{key}"
    )


def _origin(request: HttpRequest) -> str:
    """The widget is on the site's own pages. Other clients may be anywhere."""
    if "widget" not in request.GET:
        # Daphne does not say whether a socket is secure, but a secure page can open no other.
        is_secure = request.is_secure() or request.headers.get("Origin", "").startswith("https:")
        with suppress(DisallowedHost):
            return f"{'https' if is_secure else 'http'}://{request.get_host()}"
    return ""
