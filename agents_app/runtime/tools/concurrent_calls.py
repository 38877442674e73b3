"""Runs one response's calls, side by side where their tools allow it, and passes on their progress."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from agents_app.models import ToolCall
from agents_app.wire.text import Json, plain

MAX_PARALLEL = 8
PROGRESS_SECONDS = 0.1  # Between reports, so that a tool may report in a tight loop.
PROGRESS_LENGTH = 200

RunCall = Callable[[ToolCall, Callable[[str], None]], Coroutine[Any, Any, None]]


async def run_together(calls: list[ToolCall], run: RunCall) -> AsyncGenerator[ToolCall | Json, None]:
    """Yields each call as it ends, and chunks of progress meanwhile."""
    progress = _Progress()
    queued = list(calls)
    running: dict[asyncio.Task[None], ToolCall] = {}
    try:
        while queued or running:
            while queued and len(running) < MAX_PARALLEL:
                call = queued.pop(0)
                running[task := asyncio.create_task(run(call, partial(progress.report, call.call_id)))] = call
                task.add_done_callback(lambda _: progress.changed.set())
            await progress.changed.wait()
            progress.changed.clear()
            for chunk in progress.take():
                yield chunk
            for task in [task for task in running if task.done()]:
                call = running.pop(task)
                try:
                    task.result()
                except Exception:  # Cancelling the others would leave their outcomes unknown.
                    await asyncio.gather(*running, return_exceptions=True)
                    raise
                yield call
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


class _Progress:
    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._latest: dict[str, str] = {}
        self._announced = False
        self._not_before = 0.0

    def report(self, call_id: str, text: str) -> None:
        """From any thread."""
        self._latest[call_id] = text
        if not self._announced:
            self._announced = True
            with suppress(RuntimeError):  # A tool that timed out may outlive the loop.
                self._loop.call_soon_threadsafe(self._loop.call_at, self._not_before, self.changed.set)

    def take(self) -> list[Json]:
        """Transient, so that it is in no message, and never reaches the model."""
        self._announced = False
        if self._latest:
            self._not_before = self._loop.time() + PROGRESS_SECONDS
        return [
            {
                "type": "data-agents-progress",
                "transient": True,
                "data": {"toolCallId": call_id, "text": plain(self._latest.pop(call_id)[:PROGRESS_LENGTH])},
            }
            for call_id in list(self._latest)
        ]
