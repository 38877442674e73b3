"""Runs a Pydantic AI run's tool calls as our own are run, with the same rows, approvals and crash rules."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import DeferredToolRequests, RunContext, ToolDefinition
from pydantic_ai.durable_exec import record_durable_unit
from pydantic_ai.exceptions import (
    ApprovalRequired,
    ModelRetry,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetriesExceeded,
    ToolRetryError,
)
from pydantic_ai.messages import ModelRequest, RetryPromptPart, ToolCallPart, ToolReturnPart

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput, ToolError
from agents_app.llm.chunks import arguments_of
from agents_app.models import ToolCall
from agents_app.models.submission import UNTRUSTED
from agents_app.models.tool_call import CallStatus
from agents_app.runtime.definitions.tools import Deferred, Tool
from agents_app.runtime.tools import tool_calls, toolsets
from agents_app.runtime.tools.concurrent_calls import run_together
from agents_app.runtime.turns.attempt import Attempt
from agents_app.runtime.turns.pydantic_agent import private_api, tool_records, untrusted
from agents_app.runtime.turns.pydantic_agent.journal import Journal
from agents_app.runtime.turns.pydantic_agent.nested_usage import NestedUsage
from agents_app.runtime.turns.pydantic_agent.outlet import Outlet
from agents_app.wire.requests import portable_name
from agents_app.wire.text import MAX_ID_LENGTH, Json, json_copy, plain


class _Validated(Tool):
    """Pydantic AI has checked its arguments, and passes them to it."""

    def parse(self, arguments: str) -> Json:
        return {}


class Calls:
    def __init__(
        self, attempt: Attempt, outlet: Outlet, journal: Journal, name_call: Callable[[str], Awaitable[str]]
    ) -> None:
        self._attempt = attempt
        self._outlet = outlet
        self._journal = journal
        self.name_call = name_call
        self.untrusted = attempt.submission.source in UNTRUSTED
        self.nested_usage = NestedUsage(attempt, outlet)
        self.traced = False
        """Whether Pydantic AI makes the spans of this run's requests and calls."""

    def is_allowed(self, definition: ToolDefinition) -> bool:
        return not self.untrusted or untrusted.allows(definition)

    def check(self, definition: ToolDefinition, *, approved: bool) -> None:
        if not self.is_allowed(definition):
            raise ToolFailed(tool_calls.NO_SUCH_TOOL)
        if not approved and (definition.metadata or {}).get("needs_approval"):
            raise ApprovalRequired

    async def run(
        self,
        ctx: RunContext[Any],
        part: ToolCallPart,
        definition: ToolDefinition,
        body: Callable[[], Awaitable[Any]],
    ) -> Any:
        self.check(definition, approved=ctx.tool_call_approved)
        place = ["call", part.tool_call_id, ctx.tool_call_approved]
        with private_api.replaying(ctx) as replay:
            record = self._journal.get(place)
            record_durable_unit(executed=not record)
            if record and tool_records.is_deferral(record):
                return await replay(tool_records.load(record))

            async def run_once() -> Any:
                if not self._journal.get(place):
                    made = await _record(ctx, body)
                    await self.nested_usage.record(ctx.usage)  # A replay of the call will add none.
                    await self._journal.add(place, f"tool {part.tool_name}", made)
                return _result(self._journal.get(place))

            tool = replace(_tool(definition, run_once), needs_approval=False, allow_self_approval=True)
            call = await self._recorded(part, tool)
            await self._run(call, replace(tool, idempotent=True) if record else tool)
            # Its row may say that it failed when the tool does not know, as after a timeout.
            if (record := self._journal.get(place)) and (
                call.status != CallStatus.FAILED or tool_records.is_failure(record)
            ):
                return await replay(tool_records.load(record))
        if call.status == CallStatus.DONE:
            return call.output
        raise ToolFailed(call.output or "The call was denied.")

    async def hold(self, ctx: RunContext[Any], requests: DeferredToolRequests) -> None:
        """Ask a person or the browser to answer these calls."""
        attempt = self._attempt
        assert ctx.tool_manager
        for part in [*requests.approvals, *requests.calls]:
            definition = ctx.tool_manager.get_tool_def(part.tool_name)
            assert definition
            tool = _tool(definition, dict)
            if part in requests.calls:
                tool = replace(tool, client=True, needs_approval=False, allow_self_approval=True)
            else:
                tool = replace(tool, needs_approval=tool.needs_approval or True)
            call = await self._recorded(part, tool if self.is_allowed(definition) else None)
            await self._outlet.write(partial(tool_calls.hold, attempt.agent, attempt.submission, call, tool))
            await self._outlet.show(call)

    async def close_unrun(self, parts: list[ToolCallPart], request: ModelRequest) -> None:
        """Record the outcomes that Pydantic AI gave without running a tool, as for invalid arguments."""
        results = {
            p.tool_call_id: p for p in request.parts if isinstance(p, ToolReturnPart | RetryPromptPart)
        }
        for part in parts:
            state = self._outlet.reply.tool_state(part.tool_call_id)
            if state and not state.startswith("output-") and (result := results.get(part.tool_call_id)):
                call = await self._recorded(part, _Validated(function=dict, name="unrun"))
                close = partial(tool_calls.close_unrun, self._attempt.submission, call, *_outcome(result))
                await self._outlet.write(close)
                await self._outlet.show(call)

    async def _recorded(self, part: ToolCallPart, tool: Tool | None) -> ToolCall:
        name = plain(part.tool_name)[:MAX_ID_LENGTH]
        chunk = {"toolCallId": part.tool_call_id, "toolName": name, "input": arguments_of(part)}
        return await self._outlet.record_call(chunk, {name: tool} if tool else {})

    async def _run(self, call: ToolCall, tool: Tool) -> None:
        attempt = self._attempt

        async def run(call: ToolCall, report: Callable[[str], None]) -> None:
            with attempt.stall_timer.paused():
                await tool_calls.run_unless_done(
                    attempt.agent, attempt.submission, call, tool, report, has_span=self.traced
                )

        async with aclosing(run_together([call], run)) as events:
            async for event in events:
                await (self._outlet.send(event) if isinstance(event, dict) else self._outlet.show(event))


def _tool(definition: ToolDefinition, function: Callable[[], Any]) -> Tool:
    return _Validated(
        function=function, name=portable_name(definition.name), **toolsets.options_of(definition)
    )


async def _record(ctx: RunContext[Any], body: Callable[[], Awaitable[Any]]) -> Json:
    async def call() -> Any:
        try:
            return await body()
        except SkipToolExecution as skip:
            return skip.result
        except Exception as error:
            # Pydantic AI wraps these, and does so again when they are replayed.
            wrapped = isinstance(error, ToolRetryError | ToolFailedError | ToolRetriesExceeded)
            cause = (
                error.__cause__ if wrapped and isinstance(error.__cause__, ModelRetry | ToolFailed) else error
            )
        toolsets.raise_if_unanswered(cause)
        raise cause

    outcome = await private_api.capture(ctx, call)
    try:
        return dict(json_copy(tool_records.dump(outcome), "The result", max_bytes=conf().MAX_MESSAGE_BYTES))
    except (InvalidInput, ValueError, TypeError) as error:
        raise ToolError(tool_calls.NOT_STORED) from error


def _result(record: Json) -> Any:
    """As one of our own tools would return or raise it."""
    if tool_records.is_deferral(record):
        raise Deferred
    try:
        return private_api.unwrap(tool_records.load(record))
    except (ModelRetry, ToolFailed, ValueError) as error:
        raise ToolError(str(error)) from error


def _outcome(result: ToolReturnPart | RetryPromptPart) -> tuple[CallStatus, str | None]:
    if isinstance(result, RetryPromptPart):
        return CallStatus.FAILED, result.model_response()
    if result.outcome == "denied":
        return CallStatus.DENIED, None
    return CallStatus.DONE if result.outcome == "success" else CallStatus.FAILED, result.model_response_str()
