"""Runs tool calls. Each is recorded before it runs, and its result is stored before the turn goes on."""

import inspect
import re
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from pydantic import ValidationError

from agents_app.exceptions import ToolError
from agents_app.models import Submission, ToolCall
from agents_app.models.base import from_now
from agents_app.models.leases import failure
from agents_app.models.tool_call import AWAITING_ANSWER, CallStatus
from agents_app.runtime.conversations.events import emit
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.definitions.tools import Deferred, NeedsAnswer, OutcomeUnknown, Tool
from agents_app.runtime.execution import context, error_reports, user_code
from agents_app.runtime.files import keeping
from agents_app.runtime.process import db, outages
from agents_app.runtime.tools import pending_calls
from agents_app.telemetry import calls as call_spans
from agents_app.telemetry import spans
from agents_app.wire.messages import new_id
from agents_app.wire.text import Json, dumps

FAILED = "The tool failed."
NO_SUCH_TOOL = "There is no such tool."
INVALID_ARGUMENTS = "The arguments are not valid."
NOT_STORED = "The tool ran, but its result was too large or could not be stored."
TIMED_OUT = "The call took too long, and its outcome is unknown. It may or may not have taken effect."
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{9,40}")  # An id of this form is accepted by every provider.


def usable_id(submission: Submission, proposed: str) -> str:
    """The provider's id for a call, unless it is one of the short or repeated ones that some give."""
    calls = ToolCall.objects.filter(conversation_id=submission.conversation_id)
    usable = _PORTABLE_ID.fullmatch(proposed) and not calls.filter(call_id=proposed).exists()
    return proposed if usable else f"call_{new_id()}"


def record(
    agent: AgentLike, submission: Submission, chunks: list[Json], tools: dict[str, Tool]
) -> list[ToolCall]:
    submission.lease.verify()
    calls = []
    for chunk in chunks:
        call, created = ToolCall.objects.get_or_create(
            conversation_id=submission.conversation_id,
            call_id=chunk["toolCallId"],
            defaults={
                "submission": submission,
                "message_id": submission.reply_id,
                "tool": chunk["toolName"],
                "arguments": chunk["input"],
                "provider_metadata": chunk.get("providerMetadata"),
                **_initial_fields(agent, tools.get(chunk["toolName"]), chunk["input"]),
            },
        )
        if created and call.needs_approval:
            emit("approval_requested", agent, call)
        calls.append(call)
    return calls


def _initial_fields(agent: AgentLike, tool: Tool | None, arguments: Json) -> Json:
    if refusal := _refusal(tool, arguments):  # Nobody is asked to approve a call that cannot run.
        return {"status": CallStatus.FAILED, "output": refusal}
    assert tool is not None
    if not (tool.client or tool.needs_approval):
        return {"status": CallStatus.READY}
    return _waiting_fields(agent, tool, from_client=tool.client)


def _waiting_fields(agent: AgentLike, tool: Tool, *, from_client: bool) -> Json:
    return {
        "status": CallStatus.NEEDS_RESULT if from_client else CallStatus.NEEDS_APPROVAL,
        "needs_approval": not from_client,
        "permission": tool.needs_approval if isinstance(tool.needs_approval, str) else "",
        "allow_self_approval": tool.allow_self_approval,
        "expires_at": from_now(agent.approval_timeout),
        "holds_reply": True,
    }


def _refusal(tool: Tool | None, arguments: Json) -> str | None:
    if tool is None:
        return NO_SUCH_TOOL
    try:
        if tool.declared is None:
            tool.parse(dumps(arguments))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return f"{INVALID_ARGUMENTS} {'; '.join(faults)}"
    return None


async def run_unless_done(
    agent: AgentLike,
    submission: Submission,
    call: ToolCall,
    tool: Tool | None,
    report: Callable[[str], None],
    *,
    has_span: bool = False,
) -> None:
    """Run a call that is ready, or that a crash left running. `call` then holds the outcome."""
    if call.status in AWAITING_ANSWER or call.outcome_chunk():
        return
    with nullcontext() if has_span else call_spans.tool(agent._address.agent, call):
        if call.status == CallStatus.RUNNING and not (tool and (tool.idempotent or tool.atomic)):
            spans.fail("interrupted")
            await db.write(
                _set_status, submission, call, CallStatus.FAILED, output=pending_calls.OUTCOME_UNKNOWN
            )
        elif refusal := _refusal(tool, call.arguments):
            spans.fail("refused")
            await db.write(_set_status, submission, call, CallStatus.FAILED, output=refusal)
        elif tool:
            await _run(agent, submission, call, tool, report)


async def _run(
    agent: AgentLike, submission: Submission, call: ToolCall, tool: Tool, report: Callable[[str], None]
) -> None:
    arguments = tool.parse(dumps(call.arguments))
    if not tool.atomic:
        await db.write(_set_status, submission, call, CallStatus.RUNNING)
    fault = FAILED
    try:
        run = context.for_tool(call, atomic=tool.atomic, report_progress=report)
        with context.running(run), user_code.contained():
            if tool.atomic:
                await user_code.call_within(
                    tool.seconds, partial(_run_atomically, submission, call, tool, arguments)
                )
                return
            output = await _call(tool, arguments)
        fault = NOT_STORED
        if isinstance(output, str):
            outcome = _result_fields(output)
        else:  # Serializing a model instance or a queryset may run a query.
            with outages.waiting_for(outages.SITE_CODE_SECONDS):
                outcome = await user_code.call(db.retrying, _result_fields, output)
    except Exception as error:
        if outages.is_outage(error) and (tool.atomic or tool.idempotent):
            raise  # The turn's next attempt repeats the call, as after a crash.
        if isinstance(error, Deferred) and not call.approved:
            await db.write(_set_status, submission, call, CallStatus.READY)
            return
        if isinstance(error, NeedsAnswer) and not call.approved:  # A call waits only once.
            fields = _waiting_fields(agent, tool, from_client=error.from_client)
            await db.write(_make_wait, agent, submission, call, fields)
            return
        spans.fail(error)
        if not isinstance(error, ToolError):
            error_reports.report(f"The tool {call.tool}", error)
        outcome = {"status": CallStatus.FAILED, "output": _safe_text(error, fault), **failure(error)}
    await db.write(_set_status, submission, call, **outcome)


async def _call(tool: Tool, arguments: Json) -> Any:
    """A generator's result is the list of what it yields."""
    output = await user_code.call_within(tool.seconds, partial(tool.function, **arguments))
    if inspect.isasyncgen(output):
        return await user_code.call_within(tool.seconds, partial(_listed, output))
    if inspect.isgenerator(output):
        return await user_code.call_within(tool.seconds, partial(list, output))
    return output


async def _listed(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def _safe_text(error: Exception, otherwise: str) -> str:
    """What the model and clients are told of an error."""
    if isinstance(error, ToolError):
        return str(error)
    if isinstance(error, OutcomeUnknown):
        return pending_calls.OUTCOME_UNKNOWN
    return TIMED_OUT if isinstance(error, user_code.TimedOut) else otherwise


def hold(agent: AgentLike, submission: Submission, call: ToolCall, tool: Tool) -> None:
    """Make a call that was recorded as ready wait for a person or the browser."""
    _make_wait(agent, submission, call, _waiting_fields(agent, tool, from_client=tool.client))


def close_unrun(submission: Submission, call: ToolCall, status: CallStatus, output: str | None) -> None:
    """Give an outcome to a call that will not run, unless it has one or awaits an answer."""
    call.refresh_from_db()
    if call.status not in AWAITING_ANSWER:
        _set_status(submission, call, status, output=output)


def _make_wait(agent: AgentLike, submission: Submission, call: ToolCall, fields: Json) -> None:
    with lock_conversation(submission.conversation_id):
        submission.lease.verify()
        call.refresh_from_db()
        # Or this is a repeat of a commit that went through.
        if call.status in (CallStatus.READY, CallStatus.RUNNING) and not call.answered_at:
            call.move_to(**fields)
            if call.needs_approval:
                emit("approval_requested", agent, call)


def _run_atomically(submission: Submission, call: ToolCall, tool: Tool, arguments: Json) -> None:
    with db.atomic():
        outcome = _result_fields(tool.function(**arguments))
        # The lease is checked last, and rolls everything back if it was lost.
        if not _set_status(submission, call, **outcome):
            raise user_code.TimedOut("The call has been recorded as failed meanwhile.")


def _set_status(submission: Submission, call: ToolCall, status: CallStatus, **fields: Any) -> bool:
    """Returns False if the call already has an outcome."""
    with lock_conversation(submission.conversation_id) as conversation:
        submission.lease.verify()
        call.refresh_from_db()
        # An atomic tool's commit may have gone through though its connection reported a failure.
        if is_open := not call.outcome_chunk():
            if fields.get("parts"):
                fields["parts"] = keeping.in_parts(conversation.pk, fields["parts"], turn=submission.pk)
            call.move_to(status, **fields)
        if call.message_id != submission.reply_id:
            pending_calls.update_stored_message(conversation, call)
        return is_open


def _result_fields(returned: object) -> Json:
    from agents_app.llm import tool_results  # Pydantic AI is slow to import.

    output, parts = tool_results.split(returned)
    return {"status": CallStatus.DONE, "output": output, "parts": parts or None}
