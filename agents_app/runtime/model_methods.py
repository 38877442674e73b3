"""Implements the model methods that need the runtime, such as `Submission.wait`. See `models.operations`."""

from asgiref.sync import sync_to_async

from agents_app.models.submission import Submission, TurnResult
from agents_app.runtime.fibers.failed_turns import retry
from agents_app.runtime.fibers.jobs import resolve, resume
from agents_app.runtime.turns.typed_output import load_output
from agents_app.runtime.waiting import deadlocks, waits

__all__ = ["await_result", "load_output", "resolve", "resume", "retry", "wait"]


def wait(submission: Submission, timeout: float | None) -> TurnResult:
    deadlocks.refuse_on_event_loop("wait", "await_result")
    return waits.for_result(submission, timeout=timeout).block()


async def await_result(submission: Submission, timeout: float | None) -> TurnResult:
    return await (await sync_to_async(waits.for_result)(submission, timeout=timeout))
