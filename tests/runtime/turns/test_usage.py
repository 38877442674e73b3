from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import ceil
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.core import checks
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel

from agents_app import Agent, Budget
from agents_app.models import Usage, UsageSubtotal
from agents_app.runtime.conversations import erasure
from agents_app.runtime.execution import heartbeat
from agents_app.runtime.process import clock
from agents_app.runtime.turns import subtotals
from agents_app.runtime.worker import pruning
from tests.support.processes import until
from tests.support.runner import stall, wait_for_chunks


class Priced(FunctionModel):
    system = "openai"


@pytest.fixture
def spender(local, gate):
    asked = []

    async def reply(messages, info):
        asked.append(text := messages[-1].parts[-1].content)
        if text == "refuse":
            raise ModelHTTPError(401, "gpt-4o")
        yield "x" * 400
        if text == "hold":
            await gate.apass()

    class Spender(Agent):
        model = Priced(stream_function=reply, model_name="gpt-4o")
        calls = asked

    return Spender


def test_a_call_leaves_a_row_with_what_the_provider_reported(spender):
    spender("c").save_messages("hi")
    usage = spender("c").usage.get()
    assert (usage.model, usage.estimated, usage.submission) == (
        "gpt-4o",
        False,
        spender("c").submissions.get(),
    )
    assert usage.cost == (usage.input_tokens * Decimal("2.5") + usage.output_tokens * 10) / 10**6 > 0
    totals = async_to_sync(spender("c").usage.atotals)()
    assert totals == (usage.input_tokens + usage.output_tokens, usage.cost)


def test_a_provider_that_reports_nothing_is_estimated_and_an_unknown_model_has_no_cost(local, mock_llm):
    class Silent(Agent):
        model = mock_llm

    text = Silent("c").save_messages("tokens=7").text
    usage = Silent("c").usage.get()
    assert (usage.output_tokens, usage.estimated, usage.cost) == (ceil(len(text) / 4), True, None)


def test_an_aborted_call_is_estimated_from_what_it_had_said(spender, serving):
    submission = spender("c").submit_messages("hold")
    wait_for_chunks(submission)
    spender("c").cancel_submission(submission.submission_id)
    usage = spender("c").usage.get()
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (1, 100, True)
    assert usage.cost == Decimal("0.0010025")  # At $2.50 and $10 for a million tokens.


def test_a_call_that_ends_before_its_runner_notices_a_cancel_is_counted_as_reported(
    spender, serving, gate, monkeypatch
):
    monkeypatch.setattr(heartbeat, "lost", lambda token: None)  # As if another process had cancelled.
    wait_for_chunks(submission := spender("c").submit_messages("hold"))
    spender("c").cancel_submission(submission.submission_id)
    gate.open()
    until(lambda: not spender("c").usage.get().estimated, "the provider's count", timeout=10)


def test_a_turn_that_is_cancelled_before_its_request_costs_nothing(
    spender, serving, gate, monkeypatch, mock_llm
):
    monkeypatch.setattr(spender, "model", mock_llm)
    spender("first").save_messages("tokens=1")  # It builds the model, so the next turn is recorded early.
    # Otherwise the gate may be reached before the commit, by the prompt that is built meanwhile.
    monkeypatch.setattr("agents_app.runtime.process.group_commit.while_committing", lambda work: None)
    monkeypatch.setattr("agents_app.llm.request.Request.prepare", lambda self: gate.apass())
    submission = spender("c").submit_messages("tokens=1")
    gate.wait_until_reached()
    assert spender("c").usage.exists()
    spender("c").cancel_submission(submission.submission_id)
    until(lambda: not spender("c").usage.exists(), "the row to be withdrawn", timeout=10)


def test_an_interrupted_call_and_its_repeat_are_both_counted(spender, serving):
    wait_for_chunks(submission := spender("c").submit_messages("hold"))
    stall(submission)
    assert submission.wait().status == "completed"
    first, second = spender("c").usage
    assert (first.output_tokens, first.estimated) == (100, True)
    assert second.input_tokens > 0


def test_a_refused_call_costs_nothing(spender):
    assert spender("c").save_messages("refuse").status == "error"
    assert list(spender("c").usage.values_list("input_tokens", "output_tokens", "cost")) == [(0, 0, 0)]


@pytest.mark.parametrize("limit", [{"tokens": 1}, {"cost": "0.000001"}], ids=["tokens", "cost"])
def test_a_turn_over_budget_says_so_and_never_reaches_the_model(spender, limit):
    spender.budget = Budget(**limit)
    assert spender("c").save_messages("first").status == "completed"
    result = spender("c").save_messages("second")
    assert (result.status, spender.calls) == ("error", ["first"])
    assert "This day, the conversation has used" in result.error
    assert spender("c").submissions.last().public_error == "The budget for replies has been used up."
    assert spender("other").save_messages("third").status == "completed"


def test_an_owners_budget_covers_all_their_conversations_and_sub_agents(spender, settings):
    settings.AGENTS = {**settings.AGENTS, "BUDGET": {"tokens": 1, "scope": "owner"}}
    ada, bob = (User.objects.create(username=name) for name in ("ada", "bob"))
    assert (
        spender.create("a", owner=ada).sub_agent(spender, "child").save_messages("hi").status == "completed"
    )
    assert spender.create("b", owner=ada).save_messages("hi").status == "error"
    assert spender.create("c", owner=bob).save_messages("hi").status == "completed"
    assert spender("nobody's").save_messages("hi").status == "completed"
    assert "the conversation has used" in spender("nobody's").save_messages("hi").error


@pytest.mark.parametrize("then", ["the month ends", "the owner is deleted"])
def test_erasing_a_conversation_does_not_renew_its_owners_budget(spender, monkeypatch, then):
    monkeypatch.setattr("agents_app.runtime.definitions.agents.classes", {spender.slug: spender})
    spender.budget = Budget(tokens=1, period="month", scope="owner")
    ada = User.objects.create(username="ada")
    spender.create("a", owner=ada).sub_agent(spender, "child").save_messages("hi")
    spender("a").delete()
    erasure.forget_owners()
    assert spender.create("b", owner=ada).save_messages("hi").status == "error"
    if then == "the month ends":
        later = clock.now() + timedelta(31)
        monkeypatch.setattr(clock, "now", lambda: later)
        erasure.forget_owners()
    else:
        ada.delete()
    assert list(Usage.objects.values_list("conversation", "owner")) == [(None, None)]


def test_a_tenants_budget_counts_all_that_it_has_spent_even_if_erased(spender, monkeypatch):
    monkeypatch.setattr("agents_app.runtime.definitions.agents.classes", {spender.slug: spender})
    spender.budget = Budget(tokens=1, period="month", scope="tenant")
    spender.create("a", tenant="acme").sub_agent(spender, "child").save_messages("hi")
    spender("a").delete()
    assert "the tenant has used" in spender.create("b", tenant="acme").save_messages("hi").error
    assert spender("late").save_messages("hi").status == "completed"
    spender.create("late", tenant="globex")
    assert "the tenant has used" in spender.create("c", tenant="globex").save_messages("hi").error
    ada = User.objects.create(username="ada")
    assert spender.create("d", owner=ada).save_messages("hi").status == "completed"
    spender("d").delete()
    assert "the owner has used" in spender.create("e", owner=ada).save_messages("hi").error
    assert spender.create("f", owner=ada, tenant="initech").save_messages("hi").status == "completed"


def test_a_busy_tenants_older_usage_is_read_from_a_subtotal_that_catches_up(spender, monkeypatch):
    def spend(tokens, tenant="acme", **ago):
        created_at = clock.now() - timedelta(**ago)
        return Usage.objects.create(
            request_id=uuid4(), tenant=tenant, input_tokens=tokens, cost=tokens, created_at=created_at
        )

    def used():
        """What a request is told, and then the subtotal that it leaves."""
        error, until_when = agent.save_messages("hi").error, now - subtotals.MIN_AGE
        stored = until(lambda: UsageSubtotal.objects.filter(until=until_when).first(), "the subtotal")
        until(lambda: not subtotals._renewing, "its thread")
        return error.partition("has used $")[2].partition(".")[0], stored.tokens

    now = datetime(2030, 1, 20, tzinfo=UTC)
    monkeypatch.setattr(clock, "now", lambda: now)
    monkeypatch.setattr(subtotals, "MIN_ROWS", 2)
    spender.budget = Budget(cost=1, period="month", scope="tenant")
    agent = spender.create("c", tenant="acme")
    old, _, _ = spend(1, days=9), spend(2, minutes=5), spend(4, minutes=1)
    spend(100, days=30), spend(100, "globex", days=1)
    assert used() == ("7", 1)

    Usage.objects.filter(pk=old.pk).update(input_tokens=9, cost=9)
    spend(16)
    assert used() == ("23", 1)  # The old row was not read.
    now += timedelta(minutes=6)
    used()
    assert used() == ("31", 31)

    pruning.prune()
    assert UsageSubtotal.objects.exists()
    now += timedelta(days=14)
    assert agent.save_messages("hi").status == "completed"
    pruning.prune()
    assert not UsageSubtotal.objects.exists()


@pytest.mark.parametrize(("period", "renewed_on"), [("day", (1, 31)), ("month", (2, 1))])
def test_a_budget_is_renewed_at_the_sites_midnight(spender, settings, monkeypatch, period, renewed_on):
    settings.TIME_ZONE = "Asia/Tokyo"
    spender.budget = [Budget(tokens=10**9), Budget(tokens=1, period=period)]

    def status_at(instant):
        monkeypatch.setattr(clock, "now", lambda: instant)
        return spender("c").save_messages("hi").status

    midnight = datetime(2030, *renewed_on, tzinfo=UTC).timestamp() - 9 * 3600
    assert status_at(datetime(2030, 1, 30, 1, tzinfo=UTC)) == "completed"
    assert status_at(datetime.fromtimestamp(midnight - 1, UTC)) == "error"
    assert status_at(datetime.fromtimestamp(midnight, UTC)) == "completed"
    assert Usage.objects.count() == 2


@pytest.mark.parametrize(("budget", "cause"), [({"token": 5}, "'token'"), ({"period": "day"}, "tokens")])
def test_a_wrong_budget_is_named_at_start_up(settings, budget, cause):
    settings.AGENTS = {"BUDGET": budget}
    assert any(cause in error.msg and "BUDGET" in error.msg for error in checks.run_checks(tags=["agents"]))
