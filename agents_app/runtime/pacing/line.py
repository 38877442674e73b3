"""This process's requests that wait for a limit. Only the first of each line keeps asking the database."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agents_app.runtime.process import event_loop


class Place:
    def __init__(self, conversation: int) -> None:
        self.conversation = conversation
        self.called = asyncio.Event()

    async def wait(self, seconds: float | None) -> None:
        """Returns when it is called, or else after so long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.called.wait()
        self.called.clear()


class Lines:
    def __init__(self) -> None:
        self._lines: dict[str, list[Place]] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    @contextmanager
    def place_in(self, digest: str, conversation: int) -> Iterator[Place]:
        line = self._lines.setdefault(digest, [])
        line.append(place := Place(conversation))
        try:
            yield place
        finally:
            if line[0] is place and line[1:]:
                line[1].called.set()
            line.remove(place)
            if not line:
                del self._lines[digest]

    def is_first(self, digest: str, place: Place) -> bool:
        return self._lines[digest][0] is place

    def call(self, conversations: set[int]) -> None:
        for line in self._lines.values():
            for place in line:
                if place.conversation in conversations:
                    place.called.set()


lines = event_loop.one_per_loop(Lines)
