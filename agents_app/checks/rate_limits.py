"""The providers that `RATE_LIMITS` names."""

from collections.abc import Iterator
from contextlib import suppress

from django.core import checks

from agents_app.conf import conf


def providers() -> Iterator[checks.CheckMessage]:
    from pydantic_ai.providers import infer_provider_class

    for name in conf().RATE_LIMITS:
        try:
            with suppress(ImportError):  # It is known, though its SDK is not installed.
                infer_provider_class(name.partition(":")[0])
        except ValueError:
            yield checks.Warning(
                f"AGENTS['RATE_LIMITS'] has {name!r}, which names no known provider.",
                hint="Write 'openai' or 'openai:gpt-5'. For a `Model` class of your own, silence this check.",
                id="agents_app.W030",
            )
