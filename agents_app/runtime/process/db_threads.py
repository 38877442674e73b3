"""Small pools of threads for database work. Each thread keeps one connection open."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from django.db import connections


def writers(database: str, wanted: int) -> int:
    # SQLite has one writer at a time, and makes the others sleep: a queue is quicker.
    return 1 if connections[database].vendor == "sqlite" else wanted


@cache
def pool(name: str, size: int, set_up: Callable[[], object] | None = None) -> ThreadPoolExecutor:
    executor, started = ThreadPoolExecutor(size, name, set_up), threading.Event()
    try:
        # All at once, since Python 3.12.1 starts no thread while a script exits, when a turn may need one.
        for _ in range(size):
            executor.submit(started.wait)
    finally:
        started.set()
    return executor


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
