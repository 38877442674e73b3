"""Processes that are told to stop, or that Celery replaces, while they have work."""

import pytest

from agents_app.models import Submission, ToolCall
from tests.processes.agents import Hangs, Parrot, Reciter, effects, is_marked, mark
from tests.support.processes import until

SUBMIT = "from tests.processes.agents import Parrot; Parrot('c').submit_messages('hi')"


def test_sync_code_that_hangs_does_not_keep_a_stopped_runner_from_exiting(deployment):
    Hangs("tool").submit_messages("hang")
    Hangs("callback").queue("linger")
    Reciter("generator").submit_messages("4")
    runner = deployment.runner()
    until(
        lambda: (
            is_marked("in tool") and is_marked("in callback") and Reciter("generator").submissions.running()
        )
    )
    runner.popen.terminate()
    assert runner.popen.wait(15) == 0
    assert ToolCall.objects.get(tool="hang").status == "running"  # Its next runner says: outcome unknown.
    assert not Submission.objects.exclude(lease_token=None).exists()


@pytest.fixture
def recycling(deployment):
    """A worker whose only child is past its last task, with a callback that waits for a long turn."""
    deployment.agents.update(SHUTDOWN_SECONDS=0.01)
    options = ["-P", "prefork", "-c", 1, "--max-tasks-per-child", 1, "--without-mingle", "-l", "info"]
    worker = deployment.start("-m", "celery", "-A", "tests.site", "worker", *options)
    Hangs("c").queue("ask_twice")
    until(lambda: Reciter("c").submissions.filter(chunks__isnull=False), "the turn", timeout=60)
    assert deployment.manage("shell", "-c", SUBMIT).returncode == 0
    return worker.wait_for_output("finishes its work")


@pytest.mark.postgres
def test_a_child_that_celery_replaces_finishes_its_work_first(recycling):
    mark("go on")
    until(lambda: effects() and not Parrot("c").submissions.open())
    assert [turn.claims for turn in [*Reciter("c").submissions, Hangs("c").fibers.get()]] == [1, 1, 1]


@pytest.mark.postgres
def test_unless_the_worker_is_told_to_stop(recycling):
    recycling.popen.terminate()
    assert recycling.popen.wait(15) == 0
    assert Reciter("c").submissions.get().handovers == 1
