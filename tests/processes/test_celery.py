"""PostgreSQL, Redis and workers. The test site's Celery app sends every task twice."""

import signal

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.utils import timezone

from agents_app.models import Submission
from tests.processes.agents import Parrot, Reciter, mark
from tests.processes.test_crashes import ended, paused_in
from tests.support.processes import until
from tests.support.runner import texts

pytestmark = pytest.mark.postgres

SUBMITTER = """
import os, time
from agents_app import tasks
from agents_app.runtime.process import dispatch
from tests.processes.agents import Parrot, is_marked, mark
dispatch.BROKER_TIMEOUT = 60  # Nothing sweeps, so a slow notice must not be given up.
mark(f"ready {os.getpid()}")
while not is_marked("go on"):
    tasks.look.delay()
    time.sleep(0.2)
made = [Parrot(f"c{n % 20}").submit_messages(str(n), idempotency_key=f"k{n}") for n in range(200)]
print("accepted", sum(submission.accepted for submission in made))
"""


def test_eight_processes_submit_the_same_200_keys_and_each_is_answered_once_in_order(deployment):
    deployment.agents.update(POLL_SECONDS=3600, LEASE_SECONDS=60)  # No sweep: the doubled tasks must do it.
    workers = [deployment.worker(), deployment.worker()]
    submitters = [deployment.start("-m", "django", "shell", "-c", SUBMITTER) for _ in range(8)]
    until(lambda: Group.objects.count() == 8, "the submitters", timeout=90)
    until(lambda: all("] received" in worker.output for worker in workers), "both workers to take tasks")
    mark("go on")
    assert [submitter.popen.wait(150) for submitter in submitters] == [0] * 8
    assert sum(int(submitter.output.split("accepted")[-1]) for submitter in submitters) == 200
    until(lambda: Submission.objects.filter(status="completed").count() == 200, timeout=90)
    for c in range(20):
        assert texts(Parrot(f"c{c}")) == [text for n in range(c, 200, 20) for text in (str(n), f"re: {n}")]
    assert {submission.attempts for submission in Submission.objects.all()} == {1}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["down", "hung"])
def test_a_submission_runs_without_redis_and_one_rolled_back_does_not(deployment, fault):
    deployment.worker()
    deployment.redis.send(fault)
    code = """
from django.db import transaction
from tests.processes.agents import Parrot
with transaction.atomic():
    Parrot("c").submit_messages("rolled back")
    transaction.set_rollback(True)
with transaction.atomic():
    Parrot("c").submit_messages("committed")
"""
    assert deployment.manage("shell", "-c", code).returncode == 0
    assert ended(Submission.objects.get()).status == "completed"
    assert texts(Parrot("c")) == ["committed", "re: committed"]


def test_the_prefork_pool_runs_turns_and_hands_them_over(deployment):
    deployment.agents.update(LEASE_SECONDS=3600)
    worker = deployment.worker("prefork")
    assert ended(Parrot("c").submit_messages("hi")).result.text == "re: hi"
    submission = Reciter("c").submit_messages("4")
    until(submission.chunks.exists)
    worker.popen.terminate()
    until(lambda: Reciter("c").submissions.get().lease_token is None, "the handover")
    mark("go on")
    assert worker.popen.wait(30) == 0


def test_a_turn_outlives_the_loss_of_every_database_connection(deployment):
    since = timezone.now()
    worker = deployment.worker()
    submission = Reciter("c").submit_messages("4")
    paused_in(worker, submission)
    with connection.cursor() as cursor:  # The handler's own is spared: its errors are the site's business.
        cursor.execute(
            "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = current_database()"
            " AND pid <> pg_backend_pid() AND query !~ 'auth_group' AND backend_start > %s",
            [since],
        )
        assert cursor.fetchone()[0] >= 2
    mark("go on")
    assert ended(submission).result.text == "0123456789"


def test_djangos_connection_pool_is_left_to_the_site(deployment, monkeypatch):
    monkeypatch.setenv("TEST_SITE_POOL", "1")
    code = """
from tests.processes.agents import Parrot
print([Parrot("c").save_messages(text).text for text in "ab"], len(Parrot("c").messages))
"""
    assert "['re: a', 're: b'] 4" in deployment.manage("shell", "-c", code).stdout
