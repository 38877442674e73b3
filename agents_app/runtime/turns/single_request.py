"""A request to an agent's model outside its turns: with retries, usage and budgets, and no transcript."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from django.core.exceptions import ImproperlyConfigured

from agents_app.exceptions import IncompleteReply, InvalidInput
from agents_app.models import Submission
from agents_app.runtime.definitions import model_options
from agents_app.runtime.definitions.abort import Signal
from agents_app.runtime.definitions.agents import AgentLike, Turn
from agents_app.runtime.definitions.budgets import as_budgets
from agents_app.runtime.execution import context, user_code
from agents_app.runtime.files import reading
from agents_app.runtime.pacing.pacer import Pacer
from agents_app.runtime.process import db, event_loop
from agents_app.runtime.turns import metering
from agents_app.runtime.turns.agent_values import choose_model, instructions_for, read
from agents_app.telemetry import calls
from agents_app.wire.messages import Messages, as_messages, new_id
from agents_app.wire.text import Json

if TYPE_CHECKING:
    from agents_app.llm.prices import Used


class SingleRequest:
    """Make it where the caller's run is current. `send` may then run on any event loop."""

    def __init__(
        self,
        agent: AgentLike,
        messages: Messages,
        *,
        output_type: Any = str,
        instructions: str | None = None,
        without_settings: tuple[str, ...] = (),
    ) -> None:
        if problem := model_options.problem_with_output_type(output_type):
            raise ImproperlyConfigured(f"`output_type` cannot be {output_type!r}. {problem}")
        self._messages = as_messages(messages)
        if not self._messages:
            raise InvalidInput("There is no message to send to the model.")
        self._agent, self._output_type, self._instructions = agent, output_type, instructions
        self._without_settings = ("tool_choice", *without_settings)
        self._files = reading.Loader(*reading.with_caller(agent._address))
        caller = context.current_run()
        # It keeps the lease, so that work which was cancelled spends nothing more.
        self._run = replace(caller or context.Run(agent=agent, kind="request"), agent=agent, kind="request")
        self._span = calls.ask(agent._address.agent)
        self._turn_pk = None
        if caller and caller.kind == "turn" and caller.lease and caller.agent._address == agent._address:
            self._turn_pk = caller.lease.pk

    async def send(self, conversation_pk: int) -> Any:
        if not event_loop.is_current():  # A turn's timer cannot be set from another event loop.
            self._run.stall_timer_paused = nullcontext
        with self._span, context.running(self._run), self._run.stall_timer_paused():
            return await self._send(conversation_pk)

    async def _send(self, conversation_pk: int) -> Any:
        from agents_app.llm.output import output_type_for
        from agents_app.llm.step import Step
        from agents_app.llm.typed_step import TypedStep, text_in

        agent, turn, instructions = self._agent, self._turn(), self._instructions
        settings: Json = await read(agent, "model_settings") or {}
        step = Step(
            model=await choose_model(agent, turn),
            settings={name: value for name, value in settings.items() if name not in self._without_settings},
            instructions=await instructions_for(agent, turn) if instructions is None else str(instructions),
            tools=[],
            meter=_Meter(self._run, conversation_pk, self._turn_pk, await read(agent, "budget")),
            pacer=Pacer(self._run, asyncio.sleep),
            sleep=asyncio.sleep,
            name_call=_as_proposed,
            streams=False,
        )
        prompt = await self._files.for_model(self._messages)
        if self._output_type is str:
            value = text_in([chunk async for chunk in step.run(prompt)])
            if step.finish_reason == "content-filter":
                raise IncompleteReply(f"The model refused to answer: {value}", "content-filter")
        else:
            step.output_type = output_type_for(self._output_type)
            typed = TypedStep(step=step, validate=partial(user_code.call, step.output_type.validate))
            async for _ in typed.run(prompt):
                pass
            value = typed.value
        if step.calls:
            raise IncompleteReply("The model called a tool, though it was offered none.", "tool-calls")
        return value

    def _turn(self) -> Turn:
        return Turn(
            request_id=new_id(),
            messages=self._messages,
            source=str(self._run.source),
            user=self._run.user,
            continuation=False,
            signal=self._run.signal or Signal(),
        )


class _Meter:
    def __init__(self, run: context.Run, conversation_pk: int, turn_pk: int | None, budget: object) -> None:
        self._lease = None if run.fenced_at_commit else run.lease
        self._payer = Submission(pk=turn_pk, conversation_id=conversation_pk)
        self._budgets = as_budgets(budget)

    async def begin(self, provider: str, model: str, expected: "Used") -> None:
        self._id = uuid4()
        fields = metering.fields_of(expected, at_chunk=None)
        await db.write(metering.begin, self._lease, self._payer, self._budgets, self._id, fields)

    async def end(self, used: "Used") -> None:
        await db.write(metering.settle, self._id, used)


async def _as_proposed(call_id: str) -> str:
    return call_id
