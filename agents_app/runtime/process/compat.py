"""Every use that the runtime makes of a private name in Python or Django. If one is gone, it warns."""

import atexit
import threading
import warnings
from collections.abc import Callable

from django.db.transaction import Atomic


def is_from_test_case(block: Atomic) -> bool:
    """Whether it is the transaction that Django's `TestCase` wraps a test in."""
    if not hasattr(block, "_from_testcase"):
        warnings.warn("This Django does not mark a TestCase's transaction.", RuntimeWarning, stacklevel=1)
    return getattr(block, "_from_testcase", False)


def mark_as_test_case(block: Atomic) -> None:
    """Have Django and `is_from_test_case` treat the block as a `TestCase`'s own transaction."""
    block._from_testcase = True  # type: ignore[attr-defined]


def before_executors_stop(function: Callable[[], object]) -> None:
    """Call it as the interpreter exits. By the time of `atexit`, thread pools take no more work."""
    if register := getattr(threading, "_register_atexit", None):
        register(function)
    else:
        warnings.warn(
            "On this Python, a script cannot finish turns as it exits.", RuntimeWarning, stacklevel=1
        )
        atexit.register(function)
