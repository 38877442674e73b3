"""The language that a client reads."""

from contextlib import suppress

from django.conf import settings
from django.http import HttpRequest
from django.utils import translation


def language_of(request: HttpRequest) -> str:
    """One of `LANGUAGES`, or "" for the site's default. No middleware runs for a socket."""
    asked = request.GET.get("language") or getattr(request, "LANGUAGE_CODE", "")
    language = _supported(asked) or translation.get_language_from_request(request)
    return "" if language in (settings.LANGUAGE_CODE, _supported(settings.LANGUAGE_CODE)) else language


def _supported(language: str) -> str | None:
    with suppress(LookupError):
        return translation.get_supported_language_variant(language.lower())
    return None
