import logging
from contextlib import ExitStack
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction
from django.utils import timezone

from agents_app import signals, tasks
from agents_app.models import Process, Submission
from agents_app.runtime.worker import health
from tests.support.processes import until
from tests.support.runner import stall


@pytest.fixture
def received():
    """The events that receivers got. One of them always fails."""
    events = []

    def receiver_of(name):
        def receive(agent, submission=None, fiber=None, **kwargs):
            events.append((name, agent.name, fiber.callback if fiber else submission.messages[0]["id"]))
            if fiber:
                raise ValueError

        return receive

    with ExitStack() as stack:
        for name in ("turn_started", "turn_recovered", "turn_finished", "fiber_failed"):
            getattr(signals, name).connect(receiver := receiver_of(name))
            stack.callback(getattr(signals, name).disconnect, receiver)
        yield events


def test_the_life_cycle_is_signalled_and_logged_in_order(echo, serving, received, gate, caplog):
    class Watched(echo):
        def fail(self, payload):
            raise ValueError

        def on_chat_recovery(self, ctx):
            return False

    caplog.set_level(logging.INFO, "agents_app.events")
    agent = Watched("c")
    turn = agent.submit_messages(
        {"id": "m", "role": "user", "parts": [{"type": "text", "text": "hold"}]}, submission_id="m"
    )
    gate.wait_until_reached()
    stall(turn)
    turn.wait()
    agent.start_fiber("fail", wait_for_completion=True)
    until(lambda: not agent.fibers.open().exists())
    names = ["turn_started", "turn_recovered", "turn_finished", "fiber_failed"]
    assert received == [*((name, "c", "m") for name in names[:3]), ("fiber_failed", "c", "fail")]
    logged = [record for record in caplog.records if record.name == "agents_app.events"]
    assert [(record.event, record.status) for record in logged[:3]] == [
        ("turn_started", "running"),
        ("turn_recovered", "running"),
        ("turn_finished", "aborted"),
    ]


def test_what_is_rolled_back_is_not_announced(echo, received, caplog):
    caplog.set_level(logging.INFO, "agents_app.events")
    submission = echo("c").submit_messages("hi")
    with transaction.atomic():
        echo("c").cancel_submission(submission.submission_id)
        transaction.set_rollback(True)
    assert (echo("c").fibers.count(), caplog.records) == (0, [])


def test_a_row_counts_its_duplicates_and_knows_what_started_it(echo, serving):
    class Traced(echo):
        def ask(self, payload):
            self.save_messages("hi")

        def on_chat_response(self, result): ...

    agent = Traced("c")
    for _ in range(3):
        agent.start_fiber("ask", idempotency_key="k", wait_for_completion=True)
        Traced("d").submit_messages("hi", idempotency_key="k")
    job, hook = agent.fibers
    turn = agent.submissions.get()
    assert (job.duplicates, Traced("d").submissions.get().duplicates, turn.duplicates) == (2, 2, 0)
    assert (turn.origin_fiber, hook.origin_turn) == (job.pk, turn.pk)


def status(*arguments):
    out = StringIO()
    try:
        call_command("agents", "status", *arguments, stdout=out)
    except CommandError as error:
        return f"failed: {error}"
    return out.getvalue()


def test_status_fails_until_a_runner_serves_and_after_it_has_gone(echo, request):
    assert status().startswith("failed: Unhealthy.\nNo runner is alive.")
    request.getfixturevalue("serving")
    until(lambda: status().endswith("Healthy.\n"))
    Process.objects.update(seen_at=timezone.now() - timedelta(minutes=1))
    assert "No runner" in status()


def test_status_names_a_silent_beat_and_work_that_waits(echo, settings, monkeypatch):
    echo("c").submit_messages("hi")
    Process.objects.record("runner", "one")
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "celery"}
    assert "beat" in status()
    monkeypatch.setattr(health, "_next_tick_report", 0)
    tasks.tick()
    assert "Open: 1 turns" in status()
    Submission.objects.update(claimable_at=timezone.now() - timedelta(minutes=6))
    assert "has waited for 36" in status()
    assert status("--max-wait", "600").endswith("Healthy.\n")


def test_a_wait_is_measured_on_one_clock_where_times_are_naive(echo, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    echo("c").submit_messages("hi")
    Process.objects.record("runner", "one")
    assert status().endswith("Healthy.\n")
