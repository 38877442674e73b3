"""Real runners, killed, frozen and stopped. No client is connected, and the test never runs a turn itself."""

import signal

import pytest
from django.db import transaction

from agents_app.models import Fiber, Submission
from agents_app.wire.messages import text_of
from agents_app.wire.reply import Reply
from tests.processes.agents import (
    Bank,
    DiesInHook,
    DiesInTool,
    Forgetful,
    Poisonous,
    Reciter,
    effects,
    is_marked,
    mark,
)
from tests.support.processes import until
from tests.support.runner import texts


def ended(submission):
    until(lambda: submission.refresh_from_db() or not submission.is_open, "the turn to end", timeout=90)
    return submission


def paused_in(runner, *submissions):
    until(lambda: is_marked(f"paused in {runner.popen.pid}"), "the turn to pause")
    for submission in submissions:
        until(lambda s=submission: text_of(Reply("").replay(s.chunk_bodies()).message) == "0123")


def test_killed_turns_finish_with_one_copy_of_their_input_and_keep_their_place(deployment):
    runner = deployment.runner()
    silent, partial, cancelled = Reciter("silent"), Reciter("partial"), Reciter("cancelled")
    partial.persist_messages({"role": "assistant", "parts": [{"type": "text", "text": "earlier"}]})
    turns = [partial.submit_messages("4"), cancelled.submit_messages("4"), silent.submit_messages("0")]
    queued, restarted = partial.submit_messages("10"), Forgetful("c").submit_messages("When?")
    paused_in(runner, *turns[:2])
    until(lambda: silent.submissions.running().exists())
    until(lambda: "Your order " in "".join(restarted.chunk_bodies()))
    runner.kill()
    cancelled.cancel_submission(turns[1].submission_id)
    mark("go on")
    runner.start()
    assert [(ended(turn).status, turn.attempts) for turn in [*turns, queued]] == [
        ("completed", 2),
        ("aborted", 1),
        ("completed", 2),
        ("completed", 1),
    ]
    assert texts(partial) == ["earlier", "4", "0123456789", "10", "0123456789"]
    assert texts(silent) == ["0", "0123456789"]
    assert texts(cancelled) == ["4", "0123"]
    assert (text_of(ended(restarted).reply), restarted.attempts) == ("Your order ships today.", 2)
    assert Reply(turns[0].reply_id).replay(turns[0].chunk_bodies()).message == partial.messages[2]


def test_a_runner_frozen_past_its_lease_writes_nothing_when_it_wakes(deployment):
    frozen = deployment.runner()
    submission = Reciter("c").submit_messages("4")
    paused_in(frozen, submission)
    with transaction.atomic():  # Frozen with SQLite's one write lock, it would stop every process.
        frozen.send(signal.SIGSTOP)
    successor = deployment.runner()
    paused_in(successor, submission)
    frozen.send(signal.SIGCONT)
    mark("go on")
    assert ended(submission).status == "completed"
    successor.kill()
    assert ended(Reciter("c").submit_messages("10")).status == "completed"  # The old runner is well again.
    assert texts(Reciter("c")) == ["4", "0123456789", "10", "0123456789"]


def test_a_dead_runners_lease_ends_early_and_a_frozen_ones_does_not(deployment):
    deployment.agents["LEASE_SECONDS"] = 3600
    frozen = deployment.runner()
    kept = Reciter("kept").submit_messages("4")
    paused_in(frozen, kept)
    with transaction.atomic():
        frozen.send(signal.SIGSTOP)
    doomed = deployment.runner()
    taken = Reciter("taken").submit_messages("4")
    paused_in(doomed, taken)
    doomed.kill()
    mark("go on")
    deployment.agents["LEASE_SECONDS"] = 2
    deployment.runner()
    assert (ended(taken).result.text, taken.attempts) == ("0123456789", 2)
    assert Submission.objects.filter(pk=kept.pk, claims=1, overdue=False).running().exists()


def test_a_runner_that_is_told_to_stop_hands_its_turn_over_at_no_cost(deployment):
    deployment.agents["LEASE_SECONDS"] = 3600
    runner = deployment.runner()
    submission = Reciter("c").submit_messages("4")
    paused_in(runner, submission)
    runner.popen.terminate()
    until(lambda: Reciter("c").submissions.get().lease_token is None, "the handover")
    deployment.runner()
    mark("go on")
    assert (ended(submission).result.text, submission.attempts) == ("0123456789", 1)
    assert runner.popen.wait(30) == 0


def test_a_turn_that_kills_every_runner_ends_as_an_error_and_the_queue_goes_on(deployment):
    deployment.agents["LEASE_SECONDS"] = 1
    runner = deployment.runner()
    poison, following = (Poisonous("c").submit_messages(text) for text in ("die", "next"))

    runner.restart_until(lambda: not Poisonous("c").submissions.open().exists(), "the queue to empty")
    assert (ended(poison).status, poison.attempts) == ("error", 5)
    assert "interrupted" in poison.error
    assert ended(following).result.text == "alive"


def test_a_hook_that_dies_is_called_again_and_finds_the_turn_it_had_started(deployment):
    runner = deployment.runner()
    DiesInHook("c").submit_messages("first")
    runner.popen.wait(60)
    runner.start()
    until(lambda: is_marked("hook for re: first") and is_marked("hook for re: follow-up"), timeout=60)
    assert texts(DiesInHook("c")) == ["first", "re: first", "follow-up", "re: follow-up"]
    assert Fiber.objects.earliest("pk").attempts == 2


@pytest.mark.parametrize(
    ("kind", "times", "told"),
    [("plain", 1, "outcome is unknown"), ("idempotent", 2, "middle"), ("atomic", 1, "middle")],
)
def test_a_crash_in_a_tool_repeats_no_finished_call(deployment, monkeypatch, tmp_path, kind, times, told):
    monkeypatch.setenv("TEST_SITE_FLAG", str(tmp_path / "died"))
    runner = deployment.runner()
    submission = DiesInTool("c").submit_messages(kind)
    runner.popen.wait(60)
    runner.start()
    before, middle, after = ended(submission).result.text.split(" | ")
    assert (before, told in middle, after) == ("before", True, "after")
    assert effects() == ["before", *["middle"] * times, "after"]


def test_a_pydantic_agent_that_is_killed_in_a_tool_repeats_no_request_and_no_call(deployment):
    runner = deployment.runner()
    submission = Bank("ada").submit_messages("I lost my card.")
    assert runner.popen.wait(60) == -signal.SIGKILL
    runner.start()
    output = ended(submission).result.output
    instructions, balance, payments = output.advice.split(" | ")
    assert (instructions, balance, output.risk) == ("The account is ada.", "123.45", 8)
    assert "outcome is unknown" in payments
    assert effects() == ["request 0", "balance of ada", "request 1", "payments", "request 2"]
    assert (submission.attempts, Bank("ada").usage.count()) == (2, 3)


def test_a_caller_that_dies_loses_its_function_but_not_its_list(deployment):
    runner = deployment.runner()
    agent = Reciter("c")
    paused_in(runner, agent.submit_messages("4"))
    callers = []
    for messages in ("lambda messages: '11'", "'12'"):
        code = f"from tests.processes.agents import Reciter; Reciter('c').save_messages({messages})"
        callers.append(deployment.start("-m", "django", "shell", "-c", code))
        until(lambda: agent.submissions.count() == 1 + len(callers))
    for caller in callers:
        caller.kill()
    mark("go on")
    assert [ended(turn).status for turn in agent.submissions] == ["completed", "skipped", "completed"]
    assert texts(agent)[::2] == ["4", "12"]


def test_a_live_turn_is_not_taken_over_when_the_database_held_its_heartbeat_up(deployment):
    deployment.agents["LEASE_SECONDS"] = 8
    runner = deployment.runner()
    turns = [Reciter(str(n)).submit_messages("4") for n in range(6)]
    paused_in(runner, *turns)
    deployment.runner()
    with transaction.atomic():
        list(Submission.objects.select_for_update())
        until(lambda: Submission.objects.ready().count() == 6, "the leases to expire")
        runner.send(signal.SIGSTOP)  # So that the other runner is sure to get there first.
    until(lambda: not Submission.objects.filter(overdue=False, claims=1).exists(), "the other runner to look")
    runner.send(signal.SIGCONT)
    mark("go on")
    assert [ended(turn).attempts for turn in turns] == [1] * 6


def test_a_script_that_exits_first_finishes_the_turn_that_it_was_running(deployment):
    deployment.agents["SHUTDOWN_SECONDS"] = 30
    code = """
from tests.processes.agents import Reciter, mark
submission = Reciter("c").submit_messages("4")
while not submission.chunks.exists():
    try:
        submission.wait(timeout=0.5)
    except TimeoutError:
        pass
mark("go on")
"""
    script = deployment.manage("shell", "-c", code)
    assert (script.returncode, script.stderr) == (0, "")
    assert texts(Reciter("c")) == ["4", "0123456789"]
