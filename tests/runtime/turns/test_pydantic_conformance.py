"""Pydantic AI's own suite for durable engines, run against real turns."""

from itertools import count

import pytest
from asgiref.sync import sync_to_async
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from agents_app import Agent
from agents_app.runtime.turns.pydantic_agent.durability import Durability
from agents_app.testing import drain


class Conforming(Agent):
    pass


class AddedByTheTurn(AbstractCapability):
    """The suite builds its agents with this. Each turn adds the real capability, as it does for a site."""

    engine_spec = Durability.engine_spec


class Engine:
    name = Durability.engine_spec.engine_name
    durability = AddedByTheTurn

    def __init__(self, monkeypatch):
        self.monkeypatch, self.names, self.turns = monkeypatch, count(), {}

    async def run(self, agent, prompt):
        self.monkeypatch.setattr(Conforming, "pydantic_agent", agent)
        self.prompt = prompt
        return await sync_to_async(self.turn)(lambda: [])

    async def recover(self, run, *, after=None):
        """A new turn is given the first one's journal, and has nothing else to go by."""
        return await sync_to_async(self.turn)(lambda: self.turns[run.id].steps.order_by("pk")[:after])

    def turn(self, recorded):
        submission = Conforming(str(next(self.names))).submit_messages(self.prompt)
        for step in recorded():
            submission.steps.create(key=step.key, name=step.name, value=step.value, reply_steps=0)
        drain()
        submission.refresh_from_db()
        self.turns[submission.submission_id] = submission
        units = [step.name for step in submission.steps.order_by("pk")]
        return EngineRun(submission.submission_id, submission.result.text, units)


@pytest.mark.django_db(transaction=True)
class TestConformance(DurableEngineSuite):
    pytestmark = []  # pytest-asyncio runs them, in place of anyio's plugin.

    @pytest.fixture
    def engine(self, monkeypatch):
        return Engine(monkeypatch)

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"
