"""One socket's calls of `@rpc` methods."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any

from django.utils.translation import gettext, gettext_noop

from agents_app.exceptions import InvalidInput, LimitReached
from agents_app.live import frames
from agents_app.runtime.definitions import rpc, visitors
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, user_code
from agents_app.runtime.process import event_loop
from agents_app.wire.text import Json, as_json, identifier

logger = logging.getLogger(__name__)

MAX_IN_FLIGHT = 32
FAILED = gettext_noop("The call failed.")


class Calls:
    def __init__(self, agent: AgentLike, send_frames: Callable[[list[str]], Awaitable[None]]) -> None:
        self._agent = agent
        self._send_frames = send_frames
        self._in_flight: set[asyncio.Task[None]] = set()
        self._closed = False

    def prepare(self, frame: Json, user: Any) -> Callable[[], None]:
        """Check a call, and return what starts it."""
        call_id = identifier(frame.get("id"), "A call's id")
        name = identifier(frame.get("method"), "A method's name")
        arguments = frame.get("args", [])
        # The same error for a missing and a private method, so that a client cannot probe for attributes.
        if (attribute := rpc.methods(type(self._agent)).get(name)) is None:
            raise InvalidInput(f"Method {name} does not exist")
        if not isinstance(arguments, list):
            raise InvalidInput("A call's args must be a list.")
        method = getattr(self._agent, attribute)
        try:
            inspect.signature(method).bind(*arguments)
        except TypeError as error:
            raise InvalidInput(f"Method {name} was called wrongly: {error}") from None
        if len(self._in_flight) >= MAX_IN_FLIGHT:
            raise InvalidInput(f"A connection may have at most {MAX_IN_FLIGHT} calls in flight.")
        return partial(self._start, call_id, partial(method, *arguments), user)

    def _start(self, call_id: str, call: Callable[[], Any], user: Any) -> None:
        task = event_loop.spawn(self._run(call_id, call, user))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)

    def stop_streams(self) -> None:
        """A plain call runs to its end when the socket closes. A stream stops at its next item."""
        self._closed = True

    async def _run(self, call_id: str, call: Callable[[], Any], user: Any) -> None:
        signed_in = user if user.is_authenticated else None
        run = context.Run(agent=self._agent, kind="request", source=visitors.source_of(user), user=signed_in)
        answer = partial(self._answer, call_id)
        try:
            with context.running(run):
                result = await user_code.call(call)
                if isinstance(result, Iterator | AsyncIterator):
                    result = await self._stream(result, answer)
            await answer(done=True, result=result)
        except (InvalidInput, LimitReached) as error:
            await answer(error=str(error))
        except Exception:
            logger.exception("A call on %s failed.", self._agent._address)
            await answer(error=gettext(FAILED))

    async def _stream(self, items: Any, answer: Callable[..., Awaitable[None]]) -> Any:
        """Returns what a generator returns."""
        returned: list[Any] = [None]

        def keeping_return() -> Generator[Any, None, None]:
            returned[0] = yield from items

        async with aclosing(
            user_code.iterate(keeping_return() if isinstance(items, Iterator) else items)
        ) as stream:
            async for item in stream:
                if self._closed:
                    break
                await answer(done=False, result=item)
                await asyncio.sleep(0)
        return returned[0]

    async def _answer(self, call_id: str, **fields: Any) -> None:
        if not self._closed:
            await self._send_frames(
                [frames.rpc(call_id, **{key: as_json(value) for key, value in fields.items()})]
            )
