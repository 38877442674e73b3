"""Makes a turn's reply by running the agent's `pydantic_agent` over the history."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from inspect import isroutine
from itertools import takewhile
from typing import Any, cast

from pydantic_ai import Agent, AgentRunResult, DeferredToolResults, UsageLimits
from pydantic_ai.durable_exec import conversation_id_from_run_id, replay_scope
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolReturnPart, UserPromptPart
from pydantic_ai.output import NativeOutput, PromptedOutput, TextOutput, ToolOutput

from agents_app.conf import conf
from agents_app.llm import providers
from agents_app.llm.prompt import convert, to_prompt
from agents_app.models import ToolCall
from agents_app.models.tool_call import CallStatus, calls_concerning
from agents_app.runtime.definitions import pydantic_agents
from agents_app.runtime.definitions.agents import Turn
from agents_app.runtime.definitions.newer_names import has_hook
from agents_app.runtime.execution import user_code
from agents_app.runtime.process import db
from agents_app.runtime.tools import tool_calls
from agents_app.runtime.tools.pending_calls import NOT_RUN
from agents_app.runtime.tools.toolsets import OurThreads
from agents_app.runtime.turns import typed_output
from agents_app.runtime.turns.attempt import Attempt
from agents_app.runtime.turns.model_request import ModelRequests
from agents_app.runtime.turns.offered_tools import OfferedTools
from agents_app.runtime.turns.pydantic_agent import private_api, untrusted
from agents_app.runtime.turns.pydantic_agent.calls import Calls
from agents_app.runtime.turns.pydantic_agent.durability import Durability, Paused
from agents_app.runtime.turns.pydantic_agent.journal import Journal
from agents_app.runtime.turns.pydantic_agent.outlet import Outlet
from agents_app.runtime.turns.pydantic_agent.requests import Requests
from agents_app.runtime.turns.turn_tools import TurnTools, add_outcome_note
from agents_app.wire.messages import final_text, new_id, output_in
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json, dumps


class Driver:
    def __init__(self, attempt: Attempt, turn: Turn, reply: Reply) -> None:
        self._attempt = attempt
        self._submission = attempt.submission
        self._turn = turn
        self._outlet = Outlet(attempt, reply)
        self._journal = Journal(attempt, self._outlet)
        self._name_call = TurnTools(attempt, turn, reply, OfferedTools(attempt, turn)).name_call
        self._output_type = pydantic_agents.output_type(attempt.agent)
        self._agent: Agent[Any, Any] = pydantic_agents.declared(attempt.agent)

    def run(self) -> AsyncGenerator[Json, None]:
        return self._outlet.chunks(user_code.call(self._reply))

    async def _reply(self) -> None:
        await self._prepare()
        history = [message for message in self._turn.messages if message["id"] != self._submission.reply_id]
        # Each attempt starts from the reply as the turn found it. The journal holds the rest.
        history += [self._submission.base] if self._submission.base else []
        approved = await self._take_up_answers(history) if self._attempt.may_have_calls else []
        max_steps = None if self._attempt.only_tools else self._attempt.agent.max_steps
        result = await self._run(history, approved, max_steps=max_steps)
        if result:
            await self._answer(result.output)
        await self._outlet.send({"type": "finish", "finishReason": "stop" if result else "tool-calls"})

    async def _prepare(self) -> None:
        agent: Any = self._attempt.agent
        shared = await ModelRequests.for_turn(self._attempt, self._turn)
        self._deps = await user_code.call(agent.get_deps, self._turn) if has_hook(agent, "get_deps") else None
        self._model = None
        if providers.test_models or _replaces_model(agent, self._agent, shared.model):
            self._model = providers.get_model(shared.model)
            self._agent = copy(self._agent)  # A durable engine refuses an agent that has no model.
            self._agent.model = self._model
        calls = Calls(self._attempt, self._outlet, self._journal, self._name_call)
        if calls.untrusted:
            self._agent = untrusted.without_output_functions(self._agent)
        self._requests = Requests(
            shared=shared,
            outlet=self._outlet,
            calls=calls,
            checks_answers=self._output_type is not None or _rewrites_text(self._agent),
        )
        await self._journal.load()

    async def _take_up_answers(self, history: list[Json]) -> list[str]:
        """Returns the approved calls that the run goes on from. Any others are run first, by themselves."""
        submission = self._submission
        calls = await db.read(calls_concerning, submission)
        answered = [call for call in calls if call.answered_at and call.submission_id != submission.pk]
        own = [call for call in answered if call.message_id == submission.reply_id]
        base = Reply(submission.reply_id, submission.base)
        due = [
            call for call in own if call.approved and base.tool_state(call.call_id) == "approval-responded"
        ]
        last = _last_calls(convert([base.message], set()))
        apart = [call for call in answered if call not in own or (call in due and call.call_id not in last)]
        if apart:
            await self._run_apart(history, apart)
            add_outcome_note(history, apart)
        return [call.call_id for call in due if call not in apart]

    async def _run_apart(self, history: list[Json], calls: list[ToolCall]) -> None:
        """For calls that the conversation has moved on from."""
        if due := [call for call in calls if call.status in (CallStatus.READY, CallStatus.RUNNING)]:
            made = Reply(calls[0].message_id)
            for call in due:
                made.replay(map(dumps, call.chunks_missing_from(made)))
            before = takewhile(lambda message: message["id"] != calls[0].message_id, history)
            await self._run([*before, made.message], [call.call_id for call in due], max_steps=None)
        for call in due:  # One is still ready if the agent no longer has its tool.
            await db.write(tool_calls.close_unrun, self._submission, call, CallStatus.FAILED, NOT_RUN)
            await self._outlet.show(call)

    async def _run(
        self, history: list[Json], approved: list[str], *, max_steps: int | None
    ) -> AgentRunResult[Any] | None:
        """None if it paused."""
        shared, ends_on_reply = self._requests.shared, bool(history) and history[-1]["role"] == "assistant"
        history = await self._attempt.files.for_model(history)
        messages = to_prompt(convert(history, set()), ends_on_reply=ends_on_reply, insist=False)
        with Agent.using_thread_executor(OurThreads()), replay_scope(), suppress(Paused):
            return await self._agent.run(
                message_history=await self._with_system_prompt(_without_results(messages, approved)),
                deferred_tool_results=DeferredToolResults(approvals=dict.fromkeys(approved, True))
                if approved
                else None,
                conversation_id=conversation_id_from_run_id(str(self._attempt.agent._address)),
                run_id=self._turn.request_id,
                model=self._model,
                instructions=shared.instructions or None,
                deps=self._deps,
                model_settings=cast(Any, shared.settings),
                usage_limits=UsageLimits(request_limit=None),
                infer_name=False,
                capabilities=[Durability(self._requests, self._journal, max_steps=max_steps)],
            )
        return None

    async def _with_system_prompt(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """Pydantic AI expects to find it in a history, and ours never holds it."""
        asked = [part.content for each in messages for part in each.parts if isinstance(part, UserPromptPart)]
        parts = await self._agent.system_prompt_parts(
            deps=self._deps, model=self._model, message_history=messages, prompt=asked[-1]
        )
        first = messages[0]
        assert isinstance(first, ModelRequest)
        return [replace(first, parts=[*parts, *first.parts]), *messages[1:]]

    async def _answer(self, output: Any) -> None:
        """Add what the reply lacks of the result. An earlier attempt may have added some of it."""
        message, chunks = self._outlet.reply.message, []
        if self._output_type is not None:
            if output_in(message) and message != self._submission.base:
                return
            make = partial(typed_output.output_chunk, self._attempt.agent, self._output_type, output)
            chunks = [await user_code.call(make)]
        text = output if isinstance(output, str) or not chunks else dumps(chunks[0]["data"]["value"])
        if text and not final_text(message):
            part = {"id": new_id()}
            delta = {"type": "text-delta", **part, "delta": text}
            chunks = [{"type": "text-start", **part}, delta, {"type": "text-end", **part}, *chunks]
        await self._outlet.send(*chunks)


def _replaces_model(agent: Any, own: Agent[Any, Any], choice: object) -> bool:
    """A model that the class names comes first, then the Pydantic AI agent's, and then `MODEL`."""
    is_default = not agent._overrides("model") and choice == conf().MODEL
    return bool(choice) and (own.model is None or not is_default)


def _rewrites_text(agent: Agent[Any, Any]) -> bool:
    specs = agent.output_type if isinstance(agent.output_type, list | tuple) else [agent.output_type]
    return private_api.has_output_validators(agent) or any(
        isinstance(spec, TextOutput | ToolOutput | NativeOutput | PromptedOutput) or isroutine(spec)
        for spec in specs
    )


def _last_calls(messages: list[ModelMessage]) -> list[str]:
    responses = [message for message in messages if isinstance(message, ModelResponse)]
    return [call.tool_call_id for response in responses[-1:] for call in response.tool_calls]


def _without_results(messages: list[ModelMessage], call_ids: list[str]) -> list[ModelMessage]:
    """A call that has yet to run is converted with a result that says so."""
    if not call_ids or not isinstance(last := messages[-1], ModelRequest):
        return messages
    parts = [p for p in last.parts if not (isinstance(p, ToolReturnPart) and p.tool_call_id in call_ids)]
    return [*messages[:-1], replace(last, parts=parts)] if parts else messages[:-1]
