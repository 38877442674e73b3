"""Fibers, workflows and schedules on real runners."""

import json
import re
from datetime import UTC, datetime

import pytest
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask

from agents_app.models import Conversation, Fiber, Submission
from agents_app.runtime.worker import beat
from agents_app.tasks import send_prompt
from tests.processes.agents import Busy, Parrot, effects
from tests.support.processes import until
from tests.support.queues import backlog
from tests.support.runner import texts


def test_with_one_slot_fifty_scheduled_callbacks_that_wait_for_turns_all_finish(deployment):
    deployment.agents["CONCURRENCY"] = 1
    for n in range(50):
        Busy(str(n % 5)).schedule(0, "ask", str(n))
    deployment.runner()
    if deployment.redis:
        deployment.beat()
        assert PeriodicTask.objects.filter(task__startswith="agents_app").count() == 1
    until(lambda: Fiber.objects.filter(status="completed").count() == 50, timeout=120)
    assert sorted(effects()) == sorted(f"re: {n}" for n in range(50))


def test_a_workflow_killed_in_and_after_each_step_repeats_only_the_running_one(deployment):
    deployment.agents["LEASE_SECONDS"] = 1
    runner = deployment.runner()
    workflow = Busy("c").run_workflow("steps")
    runner.restart_until(lambda: not Fiber.objects.open().exists(), "the workflow to end")
    workflow.refresh_from_db()
    assert (workflow.status, workflow.attempts) == ("completed", 7)
    assert effects() == [f"re: {name}" for name in "aabbcc"]
    assert texts(Busy("c"))[::2] == list("abc")


def test_after_a_crash_the_agent_decides_on_started_fibers_and_unstarted_ones_just_run(deployment):
    runner, agent = deployment.runner(), Busy("c")
    for decision in ("resume", "resolve", "leave"):
        agent.start_fiber("count", decision)
    until(lambda: agent.fibers.filter(stashes=1).count() == 3)
    runner.kill()
    agent.start_fiber("note")
    runner.start()
    until(lambda: not agent.fibers.open().exists(), timeout=60)
    assert [job.status for job in agent.fibers.filter(kind="job")] == [
        "completed",
        "completed",
        "interrupted",
        "completed",
    ]
    assert sorted(effects()[3:]) == ["c", "resume from 7"]


@pytest.mark.postgres
def test_an_operators_periodic_task_prompts_everyone_once_per_occurrence_with_two_beats(deployment):
    for name in "ab":
        Parrot.create(name)
    worker = deployment.worker()
    beats = [deployment.beat(), deployment.beat()]
    PeriodicTask.objects.create(
        name="Digest",
        task="agents_app.send_prompt",
        interval=IntervalSchedule.objects.create(every=4, period="seconds"),
        kwargs=json.dumps({"agent": "Parrot", "prompt": "Digest"}),
    )
    until(lambda: all(b.output.count("Sending due task Digest") >= 2 for b in beats), timeout=90)
    until(lambda: len(texts(Parrot("b"))) >= 4)
    done = re.compile(r"send_prompt\S* succeeded")
    until(lambda: len(done.findall(worker.output)) > Parrot("a").submissions.count(), "a copy to be ignored")
    turns = list(Submission.objects.order_by("pk").values_list("idempotency_key", "conversation__name"))
    keys = list(dict.fromkeys(key for key, _ in turns))
    assert turns == [(key, name) for key in keys for name in "ab"]
    assert all(key.startswith("beat:") for key in keys)
    assert texts(Parrot("a"))[:2] == ["Digest", "re: Digest"]


def sent(task, at, **arguments):
    headers = {
        "periodic_task_name": task.name,
        beat.SENT_AT: datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp(),
    }
    send_prompt.apply(kwargs={"agent": "parrot", "prompt": "Digest", **arguments}, headers=headers).get()
    return Submission.objects.count()


def test_copies_of_a_cron_occurrence_count_once_however_late_a_beat_is(local):
    nine = CrontabSchedule.objects.create(minute=0, hour=9, day_of_week="mon-fri", timezone="Europe/Paris")
    task = PeriodicTask.objects.create(name="Digest", task=beat.SEND_PROMPT, crontab=nine)
    times = ["2027-01-08 08:00:00", "2027-01-08 08:00:03", "2027-01-10 23:00:00", "2027-01-11 08:00:01"]
    assert [sent(task, at, name="c") for at in times] == [1, 1, 1, 2]
    assert Submission.objects.first().source == "schedule"


def test_a_clocked_prompt_counts_once_and_one_run_by_hand_always_counts(local):
    Parrot.create("c").sub_agent(Parrot, "child")
    clocked = ClockedSchedule.objects.create(clocked_time=datetime(2027, 1, 1, tzinfo=UTC))
    task = PeriodicTask.objects.create(name="Once", task=beat.SEND_PROMPT, clocked=clocked, one_off=True)
    assert [sent(task, at) for at in ("2027-01-01 00:00:00", "2027-01-01 00:07:00")] == [1, 1]
    send_prompt.apply(["parrot", "By hand"], headers={"periodic_task_name": "Once"}).get()
    assert Submission.objects.count() == 2
    with pytest.raises(LookupError, match="Did you mean 'parrot'"):
        sent(task, "2027-01-01 00:00:00", agent="parot")


def test_another_tenants_job_is_not_left_behind_a_crowd(deployment):
    deployment.agents["CONCURRENCY"] = slots = 4
    crowd = (Conversation(agent="busy", name=str(n), tenant="large") for n in range(300))
    backlog("job", Conversation.objects.bulk_create(crowd))
    Busy.create("single", tenant="small").start_fiber("note")
    deployment.runner()
    until(lambda: "single" in effects())
    single = Fiber.objects.get(conversation__name="single")
    assert Fiber.objects.filter(started_at__lt=single.started_at).count() < slots
