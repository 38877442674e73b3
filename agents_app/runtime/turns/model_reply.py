"""The default reply: a loop that calls the model and then its tools, and records each step."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from typing import Self

from agents_app.exceptions import TooManySteps
from agents_app.models import Source
from agents_app.runtime.definitions import pydantic_agents
from agents_app.runtime.definitions.agents import Turn
from agents_app.runtime.turns.attempt import Attempt, current_attempt
from agents_app.runtime.turns.model_request import ModelRequests
from agents_app.runtime.turns.offered_tools import OfferedTools
from agents_app.runtime.turns.turn_tools import TurnTools
from agents_app.wire.messages import is_tool, text_of
from agents_app.wire.repetition import without_repetition
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json


class ModelReply:
    """An async iterator of chunks. Awaiting it gives itself, for overrides that await `super()`."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def __aiter__(self) -> AsyncGenerator[Json, None]:
        return _Loop(current_attempt(), self._turn).run()

    def __await__(self) -> Generator[None, None, Self]:
        yield from ()
        return self


class _Loop:
    def __init__(self, attempt: Attempt, turn: Turn) -> None:
        self.attempt = attempt
        self.agent = attempt.agent
        self.submission = attempt.submission
        self.turn = turn
        self.reply = attempt.reply
        self.history = [message for message in turn.messages if message["id"] != self.submission.reply_id]

    def run(self) -> AsyncGenerator[Json, None]:
        return self._for_override() if self.agent._overrides("on_chat_message") else self._drive()

    def _drive(self) -> AsyncGenerator[Json, None]:
        if pydantic_agents.declared(self.agent) is None:
            return self._steps()
        from agents_app.runtime.turns.pydantic_agent.driver import Driver

        return Driver(self.attempt, self.turn, self.reply).run()

    async def _for_override(self) -> AsyncGenerator[Json, None]:
        """An override may filter the chunks on their way out, and may go on long after the last."""
        self.reply = Reply(self.submission.reply_id, self.reply.message)
        try:
            async with aclosing(self._drive()) as chunks:
                async for chunk in chunks:
                    self.reply.apply(chunk)
                    yield chunk
        except Exception:
            await self.attempt.write_deferred()
            raise
        await self.attempt.write_deferred()

    async def _steps(self) -> AsyncGenerator[Json, None]:
        requests = await ModelRequests.for_turn(self.attempt, self.turn)
        offered = OfferedTools(self.attempt, self.turn)
        tools = TurnTools(self.attempt, self.turn, self.reply, offered)
        try:
            await offered.load(requests.model, self.reply.message)
            if self.attempt.may_have_calls:
                async with aclosing(tools.resume(self.history)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            reason, steps = "tool-calls", self.attempt.steps_taken
            while not (tools.waiting or self.attempt.only_tools):
                if (steps := steps + 1) > self.agent.max_steps:
                    raise TooManySteps(f"The model was still calling tools after max_steps ({steps - 1}).")
                step = requests.adding(offered.instructions, offered.native).step(
                    tools=offered.describe(),
                    name_call=tools.name_call,
                    needs_answer=self._needs_answer(),
                )
                prompt = [*self.history, self.reply.message] if self.reply.has_output else self.history
                prompt = await self.attempt.files.for_model(prompt)
                async with aclosing(self._continuing(step.run(prompt))) as chunks:
                    async for chunk in chunks:
                        yield chunk
                if not step.calls and offered.native and step.finish_reason == "tool-calls":
                    continue  # The provider paused among its own tools.
                if not step.calls:
                    reason = step.finish_reason
                    break
                async with aclosing(tools.run(step.calls)) as chunks:
                    async for chunk in chunks:
                        yield chunk
        finally:
            await offered.close()
        yield {"type": "finish", "finishReason": reason}

    def _continuing(self, chunks: AsyncGenerator[Json, None]) -> AsyncGenerator[Json, None]:
        stored = self.attempt.reply
        if not (self.attempt.resumed and stored.open_text_id):  # Only an interruption leaves a text open.
            return chunks
        return without_repetition(stored.message["parts"][-1]["text"], chunks, self.attempt.stall_timer.reset)

    def _needs_answer(self) -> bool:
        """Whether the model still has to write text. Tool calls are enough, except for a mail or a post."""
        message = self.reply.message
        if self.submission.source in (Source.EMAIL, Source.MESSENGER):
            return not text_of(message).strip()
        return not any(map(is_tool, message["parts"]))
