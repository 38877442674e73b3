import time
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from django.contrib.auth.models import Group, User
from django.core import mail
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.test import TestCase

from agents_app.runtime.definitions import agents
from agents_app.testing import (
    adrain,
    asend_as,
    drain,
    replay_with_crashes,
    schedule_clock,
    scripted_model,
    send_as,
    tool_call,
)
from tests.processes.agents import effects
from tests.support.runner import texts
from tests.testing.agents import Cashier


class InDjangosTestCase(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.ada = User.objects.create(username="ada")
        cls.agent = Cashier.create("c", owner=cls.ada)

    def test_a_script_of_text_and_calls_runs_the_real_tools_and_records_prompts(self):
        with scripted_model(["One moment.", tool_call("refund", number=7)], "It is done.") as model:
            submission = send_as(self.ada, self.agent, "Refund 7")
            drain()
        assert submission.wait().text == "One moment.\n\nIt is done."
        assert (submission.user, effects()) == (self.ada, ["refund 7"])
        first, second = model.prompts
        assert (first.instructions, first.texts, "refund" in first.tools) == ("Be brief.", ["Refund 7"], True)
        assert second.tool_results == ["refund 7"]

    async def test_they_work_in_an_async_test(self):
        with scripted_model("Hello."):
            await asend_as(self.ada, self.agent, "Hi")
            await adrain()
        assert len(await self.agent.amessages()) == 2

    def test_sending_goes_through_authorize(self):
        for stranger in (None, User.objects.create(username="eve")):
            with pytest.raises(PermissionDenied):
                send_as(stranger, self.agent, "Hi")


@pytest.fixture(params=["db", "transactional_db"])
def agent(request):
    request.getfixturevalue(request.param)
    return Cashier("c")


@pytest.mark.parametrize(
    ("script", "raised"),
    [([], AssertionError), ([KeyError()], KeyError), ([tool_call("broken"), "Sorry."], Group.DoesNotExist)],
)
def test_draining_raises_what_went_wrong(agent, script, raised):
    agent.submit_messages("Hi")
    with scripted_model(*script), pytest.raises(raised):
        drain()


def test_the_clock_moves_schedules_sleeps_retries_and_approvals(agent):
    script = scripted_model(tool_call("close_account"), "Sales are up.", "Yes.", "Nobody said yes.", "Again.")
    with schedule_clock(datetime(2030, 3, 1, 8, tzinfo=UTC)) as clock, script:
        agent.submit_messages("Close it")
        digest = agent.schedule("0 9 * * *", "digest", tz="UTC")
        agent.run_workflow("follow_up")
        flaky = agent.queue("flaky")
        drain(raise_errors=False)
        assert (agent.approvals.count(), agent.inspect_fiber(flaky.fiber_id).status) == (1, "pending")
        clock.advance(timedelta(hours=1))
        drain()
        assert (mail.outbox[0].body, agent.inspect_fiber(flaky.fiber_id).status) == (
            "Sales are up.",
            "completed",
        )
        agent.cancel_schedule(digest.schedule_id)
        clock.advance(timedelta(hours=23))
        drain()
        clock.advance(timedelta(days=6))
        drain()
    assert texts(agent)[2:] == [
        "Digest for 01 Mar",
        "Sales are up.",
        "Still there?",
        "Yes.",
        "Nobody said yes.",
    ]


def test_a_safe_agent_survives_a_crash_before_each_commit(db):
    agent, recovered = Cashier("c"), []

    def scenario():
        script = [["Let me see.", tool_call("refund", number=7)], "It is all done now.", "Sales are up."]
        with scripted_model(*script), schedule_clock(datetime(2030, 3, 1, tzinfo=UTC)):
            agent.submit_messages("Refund 7")
            agent.schedule(0, "digest")
            drain()
        assert effects() == ["refund 7"]
        assert texts(agent) == [
            "Refund 7",
            "Let me see.\n\nIt is all done now.",
            "Digest for 01 Mar",
            "Sales are up.",
        ]
        assert len(mail.outbox) in (1, 2)
        assert not agent.fibers.exclude(status="completed").exists()
        recovered.append(any(row.attempts > 1 for row in [*agent.submissions, *agent.fibers]))

    assert replay_with_crashes(scenario) >= sum(recovered) > 10
    assert (agent.messages, mail.outbox) == ([], [])


def test_an_unsafe_agent_is_caught_and_the_place_is_named(agent):
    def scenario():
        with scripted_model(tool_call("careless"), "Done."):
            agent.submit_messages("Go")
            drain()
        assert effects() == ["careless"]

    with pytest.raises(AssertionError, match=r"died before commit \d+, which held: UPDATE .*toolcall"):
        replay_with_crashes(scenario)


def test_a_scenario_that_drains_nothing_proves_nothing(agent):
    with pytest.raises(AssertionError, match="Nothing could crash"):
        replay_with_crashes(drain)


def test_a_heartbeat_left_from_another_test_does_not_stop_a_turn_that_it_cannot_see(echo, settings):
    settings.AGENTS = {**settings.AGENTS, "LEASE_SECONDS": 0.5}
    echo("c").save_messages("starts the heartbeat")

    class Slow(echo):
        def on_chat_message(self, turn):
            time.sleep(1.2)
            return "done"

    with transaction.atomic():
        Slow("c").submit_messages("Hi")
        drain()
        assert texts(Slow("c")) == ["Hi", "done"]


@pytest.mark.parametrize("response", [TimeoutError, 42, ["Hi.", KeyError()]])
def test_a_response_that_cannot_be_given_is_refused(response):
    with pytest.raises(TypeError, match="A response is"), scripted_model(response):
        pass


def test_a_turn_that_asks_twice_gets_two_responses(db):
    with patch.dict(agents.classes), scripted_model("A draft.", "The reply."):

        class Careful(Cashier):
            async def on_chat_message(self, turn):
                async for _ in super().on_chat_message(turn):  # Nobody sees the draft.
                    pass
                return super().on_chat_message(turn)

        assert Careful("c").save_messages("Hi").text == "The reply."


def test_the_place_is_named_for_pytests_own_failures_too(db):
    def scenario():
        with scripted_model("Done."):
            Cashier("c").submit_messages("Go")
            drain()
        pytest.fail("Unsafe.")

    with pytest.raises(pytest.fail.Exception, match="died before commit 1"):
        replay_with_crashes(scenario)
