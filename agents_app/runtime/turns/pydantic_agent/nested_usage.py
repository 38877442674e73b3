"""Records what nested agents add to `ctx.usage` while a run's tools and output functions run."""

from copy import copy
from functools import partial
from uuid import uuid4

from pydantic_ai.usage import RunUsage

from agents_app.llm.prices import Used
from agents_app.runtime.turns import metering
from agents_app.runtime.turns.attempt import Attempt
from agents_app.runtime.turns.pydantic_agent.outlet import Outlet

MODEL = "nested agents"  # A run's usage does not say which models it came from.


class NestedUsage:
    def __init__(self, attempt: Attempt, outlet: Outlet) -> None:
        self._attempt = attempt
        self._outlet = outlet
        self._recorded = RunUsage()

    def start(self, usage: RunUsage) -> None:
        """What it holds so far is the run's own requests, which are metered as they are made."""
        self._recorded = copy(usage)

    async def record(self, usage: RunUsage) -> None:
        """Parallel calls share `usage`, so each records whatever no other has."""
        added, self._recorded = usage - self._recorded, copy(usage)
        if not added.total_tokens:
            return
        used = Used(
            provider="pydantic-ai",
            model=MODEL,
            input_tokens=added.input_tokens,
            output_tokens=added.output_tokens,
            cache_read_tokens=added.cache_read_tokens,
            cache_write_tokens=added.cache_write_tokens,
            cost=added.cost,
            estimated=False,
        )
        attempt, fields = self._attempt, metering.fields_of(used, at_chunk=None)
        # No budget is checked: it has been spent, and stops the next request.
        await self._outlet.write(
            partial(metering.begin, attempt.lease, attempt.submission, [], uuid4(), fields)
        )
