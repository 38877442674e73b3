"""Periodic maintenance, which every runner does. Several runners may run the same task at once."""

import asyncio
import logging
import random
from collections.abc import Callable

from agents_app.runtime.execution import threads

logger = logging.getLogger(__name__)

EVERY_SECONDS = 60
PAUSE_SECONDS = 0.1  # Between batches, so that turns get their share of the database.
MAX_BATCHES = 200  # Of one task in a row, so that the other tasks get to run.

Task = Callable[[], bool]
"""Does one batch, on a thread and outside any transaction. Returns whether there is more."""

registered: list[Task] = []


def register(task: Task) -> None:
    if task not in registered:
        registered.append(task)


async def run_forever() -> None:
    behind = False
    while True:
        await asyncio.sleep(0 if behind else EVERY_SECONDS * random.uniform(0.75, 1))
        behind = True in [await _run(task) for task in registered]


async def _run(task: Task) -> bool:
    try:
        for _ in range(MAX_BATCHES):
            if not await threads.run(task):
                return False
            await asyncio.sleep(PAUSE_SECONDS)
    except Exception:
        logger.exception("A maintenance task failed, and will be tried again.")
        return False
    return True
