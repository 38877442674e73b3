"""A `pydantic_agent` against each provider's API. The `standin` fixture fails on a refusal."""

import pydantic_ai
import pytest
from pydantic_ai.capabilities import AbstractCapability

from agents_app import Agent
from tests.llm.clerk import parts, stop_at
from tests.llm.standins.script import Call, Cut, Failure, Text, Thought


class Lodger(Agent):
    pass


class Listening(AbstractCapability):
    """With a listener, Pydantic AI asks for its responses as streams."""

    async def on_event(self, ctx, *, event):
        pass


def look_up(order: str) -> str:
    return f"Order {order} has shipped."


def refund() -> str:
    return "Refunded."


@pytest.fixture
def lodger(transactional_db, standin, provider, monkeypatch):
    inner = pydantic_ai.Agent(
        standin.model(provider),
        defer_model_check=True,
        system_prompt="You mind the shop.",
        tools=[look_up, pydantic_ai.Tool(refund, requires_approval=True)],
        capabilities=[Listening()] if provider == "anthropic" else [],
    )
    monkeypatch.setattr(Lodger, "pydantic_agent", inner)
    return Lodger("c")


def test_a_retry_calls_an_approval_and_a_stop(lodger, standin, pauses):
    calls = [Thought("Hmm"), Text("Let me see."), Call("refund"), Call("look_up", '{"order": "A-1"}')]
    standin.script(Failure(503), calls, [Text("Sent.")])
    asked = lodger.save_messages("Refund it")
    assert [part["text"] for part in parts(asked.message, "reasoning")] == ["Hmm"]
    lodger.answer_approval(lodger.approvals.get().call_id, True, user=None)
    assert lodger.submissions.last().wait().message["parts"][-1]["text"] == "Sent."
    for expected in ("You mind the shop.", "Order A-1 has shipped.", "Refunded."):
        assert standin.last.count(expected) == 1
    assert (len(pauses), lodger.usage.count()) == (1, 3)

    standin.script([Text("Once upon", cut=Cut.HANG)])
    assert stop_at(lodger, "Once").status == "aborted"
    assert standin.hung_up.wait(30)
    assert lodger.save_messages("Hello again").text == "Fine."
