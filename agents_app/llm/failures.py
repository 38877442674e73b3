"""Classifies providers' errors: by Pydantic AI's exception classes, or else by the error's text."""

import re

from pydantic_ai import exceptions as errors

_TRANSIENT = (
    errors.ModelConnectionError,
    errors.ModelEmptyResponseError,
    errors.ModelRateLimitError,
    errors.ModelRequestTimeout,
    errors.ModelServerError,
    errors.ModelUnavailableError,
)
# Some providers report these with the status of a transient error, or of a rejected prompt.
_ACCOUNT_ERRORS = (errors.ModelAuthenticationError, errors.ModelNotFoundError, errors.ModelQuotaExceededError)
# OpenAI's 429 for a prompt that is over a whole minute's tokens, and llama.cpp's 400 or 500.
_OVERFLOW = re.compile(r"request too large|exceed_context_size|exceeds the (available )?context", re.I)
# The words and codes of OpenAI, Azure, OpenRouter and Anthropic.
_FLAGGED = re.compile(
    r"invalid prompt:|was flagged|flagged_input|bio_policy|policy_violation|content.filter", re.I
)
# Inside a stream these come without their status.
_REJECTED = re.compile(r"invalid_(prompt|request|image|base64)|image_(too|parse|file|media)")


def causes(error: Exception) -> list[Exception]:
    """A `FallbackModel` raises a group, with an error for each of its models."""
    if isinstance(error, ExceptionGroup):
        return [cause for member in error.exceptions for cause in causes(member)]
    return [error]


def is_transient(error: Exception) -> bool:
    if isinstance(error, _ACCOUNT_ERRORS) or is_overflow(error) or is_flagged(error):
        return False
    return isinstance(error, _TRANSIENT) or _status(error) in (408, 429) or _status(error) >= 500


def is_rate_limit(error: Exception) -> bool:
    """Not a quota that has run out, or a prompt that no minute has room for, though both come as a 429."""
    return is_transient(error) and (isinstance(error, errors.ModelRateLimitError) or _status(error) == 429)


def is_overflow(error: Exception) -> bool:
    known = isinstance(error, errors.ModelContextWindowExceededError) or _status(error) == 413
    return known or _matches(error, _OVERFLOW)


def is_flagged(error: Exception) -> bool:
    """Whether a content filter stopped the prompt or the response."""
    return isinstance(error, errors.ContentFilterError) or _matches(error, _FLAGGED)


def is_rejection(error: Exception) -> bool:
    """Whether something in the prompt may be at fault."""
    if isinstance(error, _ACCOUNT_ERRORS):
        return False
    return (
        isinstance(error, errors.UserError | NotImplementedError)
        or _status(error) in (400, 415, 422)
        or (not _status(error) and _matches(error, _REJECTED))
        or (_status(error) == 500 and "image" in str(error))  # Local servers, for a model that cannot see.
    )


def _matches(error: Exception, pattern: re.Pattern[str]) -> bool:
    if not isinstance(error, errors.ModelAPIError) or isinstance(error, _ACCOUNT_ERRORS):
        return False
    return bool(pattern.search(f"{error.provider_error_code} {error.provider_error_type} {error}"))


def _status(error: Exception) -> int:
    return error.status_code if isinstance(error, errors.ModelHTTPError) else 0
