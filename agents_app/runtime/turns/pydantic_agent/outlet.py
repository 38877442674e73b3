"""Carries chunks from the tasks of a Pydantic AI run to the turn, which reads them from one generator."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

from agents_app.models import ToolCall
from agents_app.runtime.definitions.tools import Tool
from agents_app.runtime.turns.attempt import Attempt
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json

T = TypeVar("T")


class Outlet:
    def __init__(self, attempt: Attempt, reply: Reply) -> None:
        """Whoever reads `chunks` applies each to `reply` before it asks for the next."""
        self.reply = reply
        self.kept_steps = _steps_in(attempt.submission.base)
        """How many of the reply's steps are of finished responses."""
        self._attempt = attempt
        self._queue: asyncio.Queue[Json | None] = asyncio.Queue()
        self._writing = asyncio.Lock()

    async def chunks(self, run: Coroutine[Any, Any, None]) -> AsyncGenerator[Json, None]:
        task = asyncio.create_task(run)
        task.add_done_callback(lambda _: self._queue.put_nowait(None))
        try:
            while (chunk := await self._queue.get()) is not None:
                yield chunk
                self._queue.task_done()
            task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def send(self, *chunks: Json) -> None:
        """Returns once they are in the reply."""
        for chunk in chunks:
            self._queue.put_nowait(chunk)
        await self._queue.join()

    async def show(self, call: ToolCall) -> None:
        if call.message_id == self._attempt.submission.reply_id:
            await self.send(*call.chunks_missing_from(self.reply))

    async def write(self, step: Callable[[], T]) -> T:
        async with self._writing:
            return await self._attempt.write_after_chunks(step)

    async def record_call(self, chunk: Json, tools: dict[str, Tool]) -> ToolCall:
        async with self._writing:
            [call] = await self._attempt.record_calls([chunk], tools)
        await self.show(call)
        return call

    def keep_steps(self, count: int | None = None) -> None:
        self.kept_steps = max(self.kept_steps, _steps_in(self.reply.message) if count is None else count)

    async def begin_step(self) -> None:
        """It takes the place of a response that broke off, since Pydantic AI cannot continue one."""
        broke_off = _steps_in(self.reply.message) > self.kept_steps
        await self.send({"type": "reset-step" if broke_off else "start-step"})


def _steps_in(message: Json | None) -> int:
    return sum(part["type"] == "step-start" for part in message["parts"]) if message else 0
