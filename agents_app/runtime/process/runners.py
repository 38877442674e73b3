"""Says so when no runner is alive. That matters most under WSGI, where the web server runs nothing itself."""

import logging
import time
from contextvars import ContextVar
from typing import Any

from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_started
from django.dispatch import receiver

from agents_app.conf import conf
from agents_app.models import Process

logger = logging.getLogger(__name__)

CHECK_EVERY_SECONDS = 60

under_wsgi: ContextVar[bool] = ContextVar("under_wsgi", default=False)
"""True in a request to a WSGI server, but not in one from Django's test client."""

_next_check = 0.0


@receiver(request_started)
def _note_server(sender: object, **kwargs: Any) -> None:
    under_wsgi.set(isinstance(sender, type) and issubclass(sender, WSGIHandler))


def advice() -> str:
    if conf().RUNNER == "celery":
        return "No runner is alive. Start a Celery worker."
    return "No runner is alive. Start `manage.py agents run`, or an ASGI server that uses `with_agents`."


def log_if_none_alive() -> None:
    """It raises nothing, because stored work still runs once a runner starts."""
    global _next_check
    if under_wsgi.get() and time.monotonic() >= _next_check:
        _next_check = time.monotonic() + CHECK_EVERY_SECONDS
        if not Process.objects.has_runner():
            logger.error(advice())
