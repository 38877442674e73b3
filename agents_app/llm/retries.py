"""How long to wait after a provider's error that came before any output."""

import random
import re

from agents_app.llm.failures import causes, is_rate_limit, is_transient

LONGEST_PAUSE = 600
SHORTEST_SHARED_PAUSE = 1

# An error inside a stream has no headers. OpenAI says "try again in 1m30s", Azure "retry after 26 seconds",
# and Gemini "retry in 26.5s".
_ASKED = re.compile(r"(?:try again in|retry (?:after|in)) ((?:\d+(?:\.\d+)? ?(?:milli|ms|h|m|s))+)", re.I)
_AMOUNT = re.compile(r"([\d.]+) ?(milli|ms|h|m|s)")
_SECONDS = {"milli": 0.001, "ms": 0.001, "s": 1, "m": 60, "h": 3600}


def pause_before_retry(error: Exception, attempt: int) -> float | None:
    """Seconds to wait after this failed attempt, or None if waiting would not help."""
    if not (asked := [_asked_for(cause) for cause in causes(error) if is_transient(cause)]):
        return None
    pause: float = max(min(asked), min(2 ** min(attempt - 1, 5), 30) * random.uniform(0.5, 1))
    return pause if pause <= LONGEST_PAUSE else None


def pause_for_everyone(error: Exception) -> float | None:
    """Seconds for which the limit that refused a request is paused. None for any other error."""
    if not is_rate_limit(error) or (asked := _asked_for(error)) > LONGEST_PAUSE:
        return None
    return max(asked, SHORTEST_SHARED_PAUSE)


def _asked_for(error: Exception) -> float:
    if seconds := getattr(error, "retry_after", None):
        return float(seconds)
    found = _ASKED.search(str(error))
    amounts = _AMOUNT.findall(found[1].lower()) if found else []
    return sum(float(number) * _SECONDS[unit] for number, unit in amounts)
