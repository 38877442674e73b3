import random


def backoff(attempt: int, *, first: float = 1, longest: float = 60) -> float:
    """Seconds to wait after this failed attempt."""
    return float(min(first * 2 ** min(attempt - 1, 20), longest) * random.uniform(0.5, 1))
