import asyncio

import pytest
from django.db import transaction

from agents_app.exceptions import GiveUp, InvalidInput, StepFailed
from agents_app.runtime.fibers import steps
from tests.runtime.fibers.test_fibers import finished
from tests.support.processes import until
from tests.support.runner import texts


@pytest.fixture
def calls():
    return []


@pytest.fixture
def flows(echo, serving, calls, monkeypatch, settings):  # noqa: C901 - it counts the class's methods.
    settings.AGENTS = {**settings.AGENTS, "CONCURRENCY": 1}
    monkeypatch.setattr(steps, "backoff", lambda attempt: 0.01)

    class Flows(echo):
        def review(self, timeout):
            draft = self.fiber.step(
                "draft", lambda: calls.append("draft") or self.save_messages("draft").text
            )
            self.fiber.sleep("cool off", 0.1)
            try:
                verdict = self.fiber.wait_for_event("verdict", timeout=timeout)
            except TimeoutError:
                verdict = "silence"
            self.fiber.sleep("again", 0.1)
            self.fiber.step("publish", lambda: self.save_messages(f"{draft}: {verdict}").status)

        async def areview(self, timeout):
            async def draft():
                calls.append("draft")
                return (await self.asave_messages("draft")).text

            text = await self.fiber.astep("draft", draft)
            await self.fiber.asleep("cool off", 0.1)
            verdict = await self.fiber.await_for_event("verdict")
            await self.fiber.astep("publish", lambda: self.save_messages(f"{text}: {verdict}").status)

        def flaky(self, caught):
            self.fiber.step("first", lambda: calls.append("first"))
            try:
                self.fiber.step("second", lambda: calls.append("second") or 1 / (len(calls) > 3), retry=2)
            except StepFailed:
                if not caught:
                    raise
            self.fiber.sleep("after", 0.05)

        def pay(self, payload):
            def decline():
                calls.append("first card")
                raise GiveUp

            try:
                self.fiber.step("first card", decline)
            except StepFailed:
                self.fiber.step("second card", lambda: calls.append("second card"))
            self.fiber.step("ship", lambda: calls.append("ship") or 1 / (calls.count("ship") - 1), retry=1)

        def transacting(self, payload):
            with transaction.atomic():
                self.fiber.step("inside", list)

        async def grouped(self, names):
            async with asyncio.TaskGroup() as group:
                for name in names:
                    group.create_task(self.fiber.astep(name, list))
            async with asyncio.TaskGroup() as group:
                group.create_task(self.fiber.asleep("nap", 0.1))

        def looping(self, payload):
            for _ in range(2):
                self.fiber.step("same", list)

    return Flows("c")


def asleep_on(name, workflow):
    until(lambda: workflow.refresh_from_db() or (workflow.status, workflow.waiting_for) == ("pending", name))


@pytest.mark.parametrize("callback", ["review", "areview"])
def test_a_waiting_workflow_holds_no_worker_and_repeats_no_step(flows, calls, callback):
    workflow = flows.run_workflow(callback)
    asleep_on("verdict", workflow)
    assert finished(flows.queue("looping", retry=1)).error.endswith(
        "run_workflow()."
    )  # The one slot is free.
    assert flows.send_event(workflow.fiber_id, "verdict", "yes") is True
    assert flows.send_event(workflow.fiber_id, "verdict", "no") is False
    assert (finished(workflow).status, workflow.attempts, calls) == ("completed", 1, ["draft"])
    assert texts(flows)[::2] == ["draft", "re: draft: yes"]


def test_an_event_may_come_before_the_wait(flows):
    with transaction.atomic():
        workflow = flows.run_workflow("review", idempotency_key="k")
        flows.send_event(workflow.fiber_id, "verdict", "early")
    finished(workflow)
    assert texts(flows)[-1] == "re: re: draft: early"
    assert flows.run_workflow("review", idempotency_key="k").accepted is False


def test_a_wait_that_timed_out_stays_timed_out(flows):
    workflow = flows.run_workflow("review", 0.1)
    until(workflow.steps.filter(name="again").exists)
    assert flows.send_event(workflow.fiber_id, "verdict", "late") is False
    finished(workflow)
    assert texts(flows)[-1] == "re: re: draft: silence"


def test_a_step_is_retried_and_a_failed_workflow_can_be_resumed_at_it(flows, calls):
    workflow = finished(flows.run_workflow("flaky", False))
    assert (workflow.status, calls) == ("error", ["first", "second", "second"])
    assert "'second' failed 2 time(s): ZeroDivisionError" in workflow.error
    workflow.resume()
    assert (finished(workflow).status, calls) == ("completed", ["first", "second", "second", "second"])


def test_a_failure_that_was_caught_is_not_tried_again_on_waking(flows, calls):
    assert finished(flows.run_workflow("flaky", True)).status == "completed"
    assert calls == ["first", "second", "second"]


def test_a_sleeping_workflow_can_be_cancelled(flows):
    workflow = flows.run_workflow("review")
    asleep_on("verdict", workflow)
    assert flows.cancel_fiber(workflow.fiber_id)
    assert flows.send_event(workflow.fiber_id, "verdict") is False


def test_resuming_does_not_retry_a_failure_that_was_acted_on(flows, calls):
    workflow = finished(flows.run_workflow("pay"))
    workflow.resume()
    assert (finished(workflow).status, calls) == ("completed", ["first card", "second card", "ship", "ship"])


def test_a_workflow_can_sleep_inside_a_task_group(flows):
    assert finished(flows.run_workflow("grouped", ["one"])).status == "completed"


def test_mistakes_are_named(flows):
    assert "one at a time" in finished(flows.run_workflow("grouped", ["one", "two"])).error
    assert "inside the step" in finished(flows.run_workflow("transacting")).error
    assert "comes twice" in finished(flows.run_workflow("looping")).error
    with pytest.raises(InvalidInput, match="no workflow"):
        flows.send_event("unknown", "verdict")
