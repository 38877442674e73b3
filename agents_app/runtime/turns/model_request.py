"""A turn's requests to its model: which model, with what settings, and how each is recorded."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

from agents_app.llm import staff
from agents_app.runtime.conversations import window
from agents_app.runtime.definitions import model_options
from agents_app.runtime.definitions.agents import Turn
from agents_app.runtime.definitions.budgets import as_budgets
from agents_app.runtime.execution import context
from agents_app.runtime.pacing.pacer import Pacer
from agents_app.runtime.process import db
from agents_app.runtime.turns import metering
from agents_app.runtime.turns.agent_values import choose_model, instructions_for, read
from agents_app.runtime.turns.attempt import Attempt
from agents_app.runtime.turns.typed_output import TypedTurnStep
from agents_app.wire.text import Json

if TYPE_CHECKING:
    from agents_app.llm.prices import Used
    from agents_app.llm.step import Step


class _Meter:
    def __init__(self, attempt: Attempt, budget: object) -> None:
        self._attempt = attempt
        self._budgets = as_budgets(budget)

    async def begin(self, provider: str, model: str, expected: "Used") -> None:
        attempt = self._attempt
        fields = metering.fields_of(expected, at_chunk=attempt.log.length)
        recorded, attempt.first_request = attempt.first_request, None
        if recorded and recorded.fields == fields:
            self._id, attempt.deferred_write = recorded.id, None
        else:
            self._id = uuid4()
            turn = attempt.submission
            await attempt.write(partial(metering.begin, attempt.lease, turn, self._budgets, self._id, fields))

    async def end(self, used: "Used") -> None:
        self._attempt.deferred_write = partial(metering.settle, self._id, used)


@dataclass(kw_only=True)
class ModelRequests:
    """What all of an attempt's requests share. The site's code is asked for it once."""

    attempt: Attempt
    run: context.Run
    instructions: str
    meter: _Meter
    model: object
    settings: Json | None
    native_tools: Sequence[Any] = ()

    @classmethod
    async def for_turn(cls, attempt: Attempt, turn: Turn) -> Self:
        agent, run = attempt.agent, context.current_run()
        assert run
        requests = cls(
            attempt=attempt,
            run=run,
            instructions=await instructions_for(agent, turn),
            meter=_Meter(attempt, await read(agent, "budget")),
            model=await choose_model(agent, turn),
            settings=await read(agent, "model_settings"),
        )
        return requests.adding(staff.instructions_for(turn.messages), ())

    def adding(self, instructions: str, native_tools: Sequence[Any]) -> Self:
        if not (instructions or native_tools):
            return self
        joined = "\n\n".join(filter(None, [self.instructions, instructions]))
        return replace(self, instructions=joined, native_tools=native_tools)

    def step(
        self, *, tools: Sequence[Json], name_call: Callable[[str], Awaitable[str]], needs_answer: bool
    ) -> "Step | TypedTurnStep":
        step = self.plain_step(tools=tools, name_call=name_call, needs_answer=needs_answer)
        declared = model_options.output_type(self.attempt.agent)
        return step if declared is None else TypedTurnStep(self.attempt, step, declared)

    def plain_step(
        self, *, tools: Sequence[Json], name_call: Callable[[str], Awaitable[str]], needs_answer: bool
    ) -> "Step":
        from agents_app.llm.step import Step

        first = self.attempt.first_request
        return Step(
            model=self.model,
            settings=self.settings,
            instructions=self.instructions,
            tools=tools,
            native_tools=self.native_tools,
            meter=self.meter,
            pacer=Pacer(self.run, self._sleep, self._stand_by),
            sleep=self._sleep,
            name_call=name_call,
            keep_alive=self.attempt.stall_timer.reset,
            pinned_ids=partial(db.read, window.pinned_ids, self.attempt.submission.conversation_id),
            needs_answer=needs_answer,
            take_prepared=first.take_prepared if first else None,
        )

    async def _stand_by(self) -> None:
        """Before a wait, so that a crash in it finds usage as it really is."""
        self.attempt.first_request = None
        await self.attempt.write_deferred()

    async def _sleep(self, seconds: float) -> None:
        with self.attempt.stall_timer.paused():
            await self._stand_by()
            await self.attempt.announce_wait(seconds)
            await asyncio.sleep(seconds)
