"""The usage row that is written as a turn begins, if none of the site's code has a say in the request."""

import pytest

from agents_app import Agent, Budget
from agents_app.models import Usage
from agents_app.runtime.process import db
from agents_app.runtime.turns import starting
from agents_app.testing import drain, scripted_model


@pytest.fixture
def agent(local):
    class Plain(Agent):
        instructions = "Be brief. " * 100

    with scripted_model("One.", "Two."):
        yield Plain("c")


def test_the_claim_records_it_with_its_estimate(agent):
    db.transact(starting.claim, agent.submit_messages("Hello").conversation_id)
    assert Usage.objects.get().input_tokens == 252


def test_the_request_leaves_one_row(agent):
    agent.save_messages("Hello")
    assert list(Usage.objects.values_list("open_at_chunk", flat=True)) == [None]


def test_a_request_that_is_never_made_leaves_none(agent):
    type(agent).max_steps = 0
    turn = agent.submit_messages("Hello")
    drain(raise_errors=False)
    assert turn.wait().status == "error"
    assert not Usage.objects.exists()


def test_a_budget_still_forbids_it(agent):
    type(agent).budget = Budget(tokens=1)
    assert [agent.save_messages("Hello").status for _ in range(2)] == ["completed", "error"]
    assert Usage.objects.count() == 1
