"""Checks for the installation steps that are easy to miss and would fail silently."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.management import get_commands
from django.urls import URLResolver, get_resolver

from agents_app.conf import conf


def routes() -> Iterator[checks.CheckMessage]:
    if getattr(settings, "ROOT_URLCONF", None) and not _includes_ours(get_resolver()):
        yield checks.Warning(
            "No client, webhook or mail can reach an agent, since the URLconf lacks their routes.",
            hint='Add path("agents/", include("agents_app.urls")) to urlpatterns.',
            id="agents_app.W004",
        )


def _includes_ours(resolver: URLResolver) -> bool:
    nested = (pattern for pattern in resolver.url_patterns if isinstance(pattern, URLResolver))
    return resolver.app_name == "agents_app" or any(map(_includes_ours, nested))


def asgi_application() -> Iterator[checks.CheckMessage]:
    """It reads the module, since importing it would start what is being checked."""
    module = (getattr(settings, "ASGI_APPLICATION", None) or "").rpartition(".")[0]
    if not module:
        return
    spec: Any = None
    with suppress(ImportError):
        spec = find_spec(module)
    if not (spec and spec.loader):
        yield checks.Warning(
            f"ASGI_APPLICATION names the module {module}, which cannot be found.",
            hint='It is the path to the application in your asgi.py, such as "mysite.asgi.application".',
            id="agents_app.W005",
        )
    elif "with_agents(" not in (spec.loader.get_source(module) or "with_agents("):
        yield checks.Warning(
            f"{module} does not call with_agents, so it serves no agent's socket and runs no turn.",
            hint="Write application = with_agents(get_asgi_application()), with the import from "
            "agents_app.asgi. If another module wraps it, silence this check.",
            id="agents_app.W005",
        )


def development_server() -> Iterator[checks.CheckMessage]:
    if sys.argv[1:2] != ["runserver"] or "--noasgi" in sys.argv:
        return
    if get_commands()["runserver"].startswith("django."):
        yield checks.Warning(
            "This runserver speaks WSGI, so it serves no socket and has no runner.",
            hint='Put "daphne" first in INSTALLED_APPS, and set ASGI_APPLICATION. If you need no '
            "sockets, run `manage.py agents run` beside it and silence this check.",
            id="agents_app.W006",
        )
        return
    names = ["DAPHNE_WEBSOCKET_MAX_MESSAGE_SIZE", "DAPHNE_WEBSOCKET_MAX_FRAME_SIZE"]
    if not all(hasattr(settings, name) for name in names):
        yield checks.Warning(
            "Daphne closes a socket on a message over 1 MiB, such as a photo or a long transcript.",
            hint=f"Set {' = '.join(names)} = {conf().MAX_REQUEST_BYTES}",
            id="agents_app.W007",
        )


def time_zones() -> Iterator[checks.CheckMessage]:
    if not settings.USE_TZ:
        yield checks.Warning(
            "Schedules are refused while USE_TZ is false.",
            hint="Set USE_TZ = True, or silence this check if your agents have no schedules.",
            id="agents_app.W008",
        )
