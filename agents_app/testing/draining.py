"""Runs pending work on the test's own thread and connection, one job at a time."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar

from agents_app.async_variants import async_variant, blocking
from agents_app.models import ToolCall
from agents_app.runtime.definitions import agents
from agents_app.runtime.execution import error_reports
from agents_app.runtime.fibers import due_schedules
from agents_app.runtime.files import transfers
from agents_app.runtime.process import db
from agents_app.runtime.process.dispatch import Queue
from agents_app.runtime.tools import pending_calls
from agents_app.runtime.waiting.waits import Wait
from agents_app.runtime.worker import runner, sweep

supervisor: ContextVar[Callable[[Callable[[], None]], None]] = ContextVar("supervisor")
"""Set by `replay_with_crashes`, to wrap the work that `drain` runs."""


@blocking
def drain(*, raise_errors: bool = True) -> None:
    """Run all that is due, and all that follows from it. The first exception in your code is raised here."""
    errors: list[BaseException] = []

    async def run() -> None:
        error_reports.collected.set(errors)
        while not (raise_errors and errors) and (queue := await db.read(_next_queue)):
            runner.current().run_now(queue)
            while tasks := runner.current().tasks:
                for task in (await asyncio.wait(tasks))[0]:
                    if not task.cancelled():
                        task.result()

    supervisor.get(lambda work: work())(Wait(run, inline=True).block)
    transfers.finish()
    if raise_errors and errors:
        raise errors[0]


adrain = async_variant(drain)


def _next_queue() -> Queue | None:
    for call_pk in ToolCall.objects.expired().values_list("pk", flat=True):
        db.transact(pending_calls.expire, call_pk)
    if due_schedules.any_due():
        db.transact(due_schedules.fire_batch)
    return next(iter(sweep.longest_waiting(list(agents.classes), 1)), None)
