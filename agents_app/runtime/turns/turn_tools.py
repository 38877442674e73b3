"""Runs one attempt's tool calls. Whatever drives the model hands them to this, and sends on the chunks."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cached_property

from agents_app.models import ToolCall
from agents_app.models.tool_call import calls_concerning
from agents_app.runtime.definitions.agents import Turn
from agents_app.runtime.process import db
from agents_app.runtime.tools import tool_calls
from agents_app.runtime.tools.concurrent_calls import run_together
from agents_app.runtime.turns.attempt import Attempt
from agents_app.runtime.turns.offered_tools import OfferedTools
from agents_app.wire.messages import is_tool, user_message
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json, dumps


class TurnTools:
    def __init__(self, attempt: Attempt, turn: Turn, reply: Reply, offered: OfferedTools) -> None:
        """The caller applies each chunk to `reply` before it asks for the next."""
        self._attempt = attempt
        self._submission = attempt.submission
        self._turn = turn
        self._reply = reply
        self._offered = offered
        self.waiting = False
        """Whether a call awaits a person or a browser, so that the turn must end."""

    async def name_call(self, proposed: str) -> str:
        """The id that a call will be known by, from the one that the provider chose."""
        unseen = "" if proposed in self._call_ids else proposed
        self._call_ids.add(call_id := await db.read(tool_calls.usable_id, self._submission, unseen))
        return call_id

    async def run(self, requested: list[Json]) -> AsyncGenerator[Json, None]:
        """Record and run one response's calls, given as `tool-input-available` chunks."""
        calls = await self._attempt.record_calls(requested, self._offered.by_name)
        async with aclosing(self._run_calls(calls)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def resume(self, history: list[Json]) -> AsyncGenerator[Json, None]:
        """Finish what an earlier attempt, or an answer, left for this one. It may change `history`."""
        calls = await db.read(calls_concerning, self._submission)
        own = [call for call in calls if call.message_id == self._submission.reply_id]
        async with aclosing(self._run_calls(own)) as chunks:
            async for chunk in chunks:
                yield chunk
        # The call's message is no longer the last, so the model gets the outcome in a note that is not
        # stored.
        if earlier := [call for call in calls if call not in own and call.answered_at]:
            for call in earlier:
                await self._run(call, lambda text: None)
            add_outcome_note(history, earlier)

    @cached_property
    def _call_ids(self) -> set[str]:
        return {p["toolCallId"] for m in self._turn.messages for p in m["parts"] if is_tool(p)}

    async def _run_calls(self, calls: list[ToolCall]) -> AsyncGenerator[Json, None]:
        for call in calls:
            for chunk in call.chunks_missing_from(self._reply):
                yield chunk
        for group in self._groups(calls):
            async with aclosing(run_together(group, self._run)) as events:
                async for event in events:
                    chunks = [event] if isinstance(event, dict) else event.chunks_missing_from(self._reply)
                    for chunk in chunks:
                        yield chunk
        self.waiting = any(map(self._is_held, calls))
        if calls and not self.waiting:
            await self._offered.refresh(self._reply.message)

    def _groups(self, calls: list[ToolCall]) -> list[list[ToolCall]]:
        """Parallel calls that follow one another run together. Any other call runs alone, in its place."""
        groups: list[list[ToolCall]] = []
        for call in calls:
            if groups and self._is_parallel(call) and self._is_parallel(groups[-1][0]):
                groups[-1].append(call)
            else:
                groups.append([call])
        return groups

    def _is_parallel(self, call: ToolCall) -> bool:
        return bool((tool := self._offered.by_name.get(call.tool)) and tool.parallel)

    def _is_held(self, call: ToolCall) -> bool:
        """Even if it has been answered already, it belongs to the continuation."""
        return call.holds_reply and call.submission_id == self._submission.pk

    async def _run(self, call: ToolCall, report: Callable[[str], None]) -> None:
        if not self._is_held(call):
            with self._attempt.stall_timer.paused():
                await tool_calls.run_unless_done(
                    self._attempt.agent, self._submission, call, self._offered.by_name.get(call.tool), report
                )


def add_outcome_note(history: list[Json], calls: list[ToolCall]) -> None:
    for index, message in enumerate(history):
        if message["id"] == calls[0].message_id:
            updated = Reply(message["id"], message)
            for call in calls:
                updated.replay(map(dumps, call.chunks_missing_from(updated)))
            history[index] = updated.message
    outcomes = "\n".join(f"{call.tool}({dumps(call.arguments)}): {call.status}" for call in calls)
    note = f"These earlier calls of yours have now been answered. Tell the user how they went.\n{outcomes}"
    history.append(user_message(note))
