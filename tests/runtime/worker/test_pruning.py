from datetime import timedelta

import pytest
from django.core import checks
from django.utils import timezone

from agents_app import Agent, tool
from agents_app.models import ChunkBatch, Conversation, Fiber, ReceivedEmail, Submission, Usage, prepared
from agents_app.runtime.process import clock
from agents_app.runtime.worker import maintenance, pruning
from tests.runtime.tools.conftest import Script
from tests.support.processes import until
from tests.support.runner import texts


@pytest.fixture
def prune_after(monkeypatch):
    def prune(**elapsed):
        with monkeypatch.context() as patch:
            patch.setattr(clock, "now", lambda: timezone.now() + timedelta(**elapsed))
            return pruning.prune()

    return prune


@pytest.fixture
def agent(serving):
    class Aging(Agent):
        model = Script().model

        @tool(needs_approval=True)
        def ask(self): ...

        def note(self, payload): ...

        def waiting(self, payload):
            self.submit_messages("once")
            self.fiber.wait_for_event("go")

    return Aging("c")


def kept():
    return {m.__name__ for m in (ChunkBatch, Submission, Fiber, ReceivedEmail, Usage) if m.objects.exists()}


def test_each_kind_has_its_own_lifetime_and_the_history_has_none(agent, prune_after):
    agent.submit_messages("hi", idempotency_key="k").wait()
    agent.start_fiber("note", wait_for_completion=True)
    ReceivedEmail.objects.create(conversation=Conversation.objects.get(), key="k", raw=b"")
    prune_after(hours=23)
    assert kept() == {"ChunkBatch", "Submission", "Fiber", "ReceivedEmail", "Usage"}
    prune_after(days=29)
    assert kept() == {"Submission", "Fiber", "ReceivedEmail", "Usage"}
    assert not agent.submit_messages("hi", idempotency_key="k").accepted
    prune_after(days=31)
    assert kept() == {"Usage"}
    prune_after(days=401)
    assert (kept(), texts(agent)) == (set(), ["hi", "ok"])


def test_what_is_still_needed_stays(agent, prune_after, settings):
    workflow = agent.run_workflow("waiting")
    until(lambda: agent.submissions.filter(status="completed").exists())
    agent.save_messages("ask {}")
    Fiber.objects.filter(pk=agent.start_fiber("note", wait_for_completion=True).pk).update(
        status="interrupted"
    )
    settings.AGENTS = {**settings.AGENTS, "KEEP_USAGE": None}
    prune_after(days=1000)
    assert (agent.approvals.count(), agent.fibers.count(), agent.usage.count()) == (1, 2, 2)
    agent.send_event(workflow.fiber_id, "go")
    until(lambda: not agent.fibers.open().exists())
    assert agent.submissions.count() == 2


def test_a_runner_prunes_by_itself_in_batches(echo, monkeypatch, request):
    echo("c").persist_messages("hi")
    old = {"status": "completed", "finished_at": timezone.now() - timedelta(days=31)}
    conversation = Conversation.objects.get()
    prepared.insert(*(Fiber(conversation=conversation, **old) for _ in range(1100)))
    assert (pruning.prune(), Fiber.objects.count()) == (True, 600)
    monkeypatch.setattr(maintenance, "EVERY_SECONDS", 0.05)
    monkeypatch.setattr(maintenance, "registered", [lambda: 1 / 0, *maintenance.registered])
    request.getfixturevalue("serving")
    until(lambda: not Fiber.objects.exists())


def test_a_bare_number_is_no_lifetime(settings):
    settings.AGENTS = {"KEEP_FIBERS": 30}
    assert any("timedelta" in error.msg for error in checks.run_checks(tags=["agents"]))
