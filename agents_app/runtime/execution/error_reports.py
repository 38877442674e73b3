"""Logs exceptions from the site's code, and collects them for tests."""

import logging
from contextvars import ContextVar

logger = logging.getLogger(__name__)

collected: ContextVar[list[BaseException]] = ContextVar("collected")
"""Set by `drain()`, which raises the first of them."""


def report(what: str, error: BaseException) -> None:
    logger.error("%s failed.", what, exc_info=error)
    collected.get([]).append(error)
