"""The recorded results of a turn's steps."""

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Any

from pydantic_ai.durable_exec import record_durable_unit

from agents_app.conf import conf
from agents_app.models import TurnStep
from agents_app.runtime.process import db
from agents_app.runtime.turns.attempt import Attempt
from agents_app.runtime.turns.pydantic_agent import journal_files
from agents_app.runtime.turns.pydantic_agent.outlet import Outlet
from agents_app.wire.text import dumps, plain


class Journal:
    def __init__(self, attempt: Attempt, outlet: Outlet) -> None:
        self._attempt = attempt
        self._outlet = outlet
        self._values: dict[str, Any] = {}
        self._finished: Counter[str] = Counter()

    async def load(self) -> None:
        for step in await db.read(lambda: list(self._attempt.submission.steps.all())):
            self._values[step.key] = await journal_files.put_back(step.value, self._attempt.files)
            self._outlet.keep_steps(step.reply_steps)

    def get(self, place: object) -> Any:
        return self._values.get(_key(place))

    async def add(self, place: object, name: str, value: Any) -> None:
        """`place` is JSON that tells this step from the turn's others, the same in each attempt."""
        fields = {"name": plain(name), "value": value, "reply_steps": self._outlet.kept_steps}
        await self._outlet.write(partial(self._insert, _key(place), fields))
        self._values[_key(place)] = value

    async def once(self, place: object, name: str, body: Callable[[], Awaitable[Any]]) -> Any:
        """The next result at this place.

        A failure is not counted, so a request that a fallback model answered is not sent to the first again.
        """
        numbered = [place, self._finished[counter := _key(place)]]
        if is_new := _key(numbered) not in self._values:
            await self.add(numbered, name, await body())
        record_durable_unit(executed=is_new)  # Pydantic AI reports no span or tokens for a replay.
        self._finished[counter] += 1
        return self.get(numbered)

    def _insert(self, key: str, fields: dict[str, Any]) -> None:
        self._attempt.lease.verify()
        if conf().STORAGE:
            fields = {**fields, "value": journal_files.taken_out(fields["value"], self._attempt.submission)}
        TurnStep.objects.get_or_create(submission=self._attempt.submission, key=key, defaults=fields)


def _key(place: object) -> str:
    return sha256(dumps(place).encode(errors="backslashreplace")).hexdigest()
