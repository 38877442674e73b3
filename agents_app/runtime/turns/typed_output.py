"""A turn's typed result. It is the last part of the reply, so it is stored and recovered as the rest is."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from agents_app.exceptions import InvalidOutput
from agents_app.runtime.definitions import agents, model_options
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import user_code
from agents_app.runtime.turns.attempt import REJECTED_OUTPUT, Attempt
from agents_app.wire.messages import OUTPUT_PART, final_text, output_in
from agents_app.wire.text import Json

if TYPE_CHECKING:
    from agents_app.llm.step import Step


def output_chunk(agent: AgentLike, declared: Any, value: Any) -> Json:
    from agents_app.llm.output import output_type_for

    stored = output_type_for(declared).dump(value)
    return {"type": OUTPUT_PART, "data": {"agent": agent._address.agent, "value": stored}}


def load_output(stored: Json) -> Any:
    """As plain JSON if the agent no longer has an `output_type`."""
    from agents_app.llm.output import output_type_for

    make = agents.classes.get(stored["agent"])
    declared = model_options.output_type(make("output")) if make else None
    return stored["value"] if declared is None else output_type_for(declared).load(stored["value"])


class TypedTurnStep:
    """Takes the place of a `Step` in a turn with an `output_type`."""

    def __init__(self, attempt: Attempt, step: "Step", declared: Any) -> None:
        from agents_app.llm.output import output_type_for

        self._attempt, self._step, self._declared = attempt, step, declared
        self._type = step.output_type = output_type_for(declared)
        step.streams = False

    @property
    def calls(self) -> list[Json]:
        return self._step.calls

    @property
    def finish_reason(self) -> str:
        return self._step.finish_reason

    async def run(self, history: Sequence[Json]) -> AsyncGenerator[Json, None]:
        from agents_app.llm.typed_step import TypedStep

        attempt, validate = self._attempt, partial(user_code.call, self._chunk_for)
        if attempt.reply.has_output:  # The answer may be there already, from before a crash.
            self._step.finish_reason = "stop"
            if output_in(history[-1]):
                return
            with suppress(InvalidOutput):
                if answer := final_text(history[-1]):
                    yield await validate(answer)
                    return
        typed = TypedStep(step=self._step, validate=validate, rejected=attempt.rejected_outputs)
        async with aclosing(typed.run(history)) as chunks:
            async for chunk in chunks:
                yield chunk or dict(REJECTED_OUTPUT)
                if chunk is None:
                    attempt.rejected_outputs += 1
                    await attempt.log.flush()  # Before the next request, so that a crash resets no count.
        if self._step.is_final:
            yield typed.value

    def _chunk_for(self, answer: str) -> Json:
        return output_chunk(self._attempt.agent, self._declared, self._type.validate(answer))
