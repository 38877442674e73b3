"""`ADMIN_TENANTS`, which would otherwise fail only when someone opens the admin."""

import inspect
from collections.abc import Iterator

from django.core import checks
from django.utils.module_loading import import_string

from agents_app.conf import conf


def function() -> Iterator[checks.CheckMessage]:
    if (path := conf().ADMIN_TENANTS) and (problem := _problem_with(path)):
        yield checks.Error(
            f"AGENTS['ADMIN_TENANTS'] is {path!r}, which {problem}.",
            hint="It is the dotted path of a function that takes a request, and returns the tenants that "
            "it may see, or None for all.",
            id="agents_app.E030",
        )


def _problem_with(path: str) -> str | None:
    try:
        found = import_string(path)
    except (ImportError, TypeError, ValueError) as error:  # The last two are for a leading dot.
        return f"cannot be imported: {error}"
    try:
        inspect.signature(found).bind(None)
    except (TypeError, ValueError):
        return "cannot be called with a request"
    return "is async, unlike the admin" if inspect.iscoroutinefunction(found) else None
