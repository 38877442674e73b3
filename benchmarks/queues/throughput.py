"""Background work beside DBOS and beside the release, on one PostgreSQL with synchronous commits.

Each has one worker process, which starts on a backlog. The sizes below can be set in the environment.
DBOS_PYTHON is a Python that has DBOS.
"""

import os
import time
from functools import partial

import pytest

from benchmarks.queues.systems import Ours, Theirs
from benchmarks.running import at_defaults, cpu_seconds
from tests.upgrade.test_upgrade import release

__all__ = ["release"]

pytestmark = pytest.mark.timeout(3600)

ITEMS = int(os.environ.get("ITEMS", 4000))
ORDERED_ITEMS = int(os.environ.get("ORDERED_ITEMS", 200))
STEPS = int(os.environ.get("STEPS", 2000))
SUBMISSIONS = int(os.environ.get("SUBMISSIONS", 1500))
SCHEDULES = int(os.environ.get("SCHEDULES", 10_000))
# The release is stopped once it has taken this many times as long for its schedules.
RELEASE_TIMES = float(os.environ.get("RELEASE_TIMES", 5))
IDLE_SECONDS = float(os.environ.get("IDLE_SECONDS", 15))


@pytest.fixture
def ours(postgres, tmp_path, redis):
    return partial(Ours, postgres, tmp_path, redis)


@pytest.fixture
def theirs(postgres, tmp_path):
    return partial(Theirs, postgres, tmp_path, os.environ["DBOS_PYTHON"])


def report(what, own, name, *others):
    """Compares with the best of the other's runs."""
    other = max(others, key=lambda result: result.rate)
    print(f"\n{what}: {own}; {name} {other}: {own.rate / other.rate:.2f}x", end="")


def items(system, count, *, spread, worker):
    return system.record("enqueue", count, spread), system.work_off(count, worker)


def test_queue_items(ours, theirs):
    """Ours are in 100 conversations, each in order. DBOS's have no order, with and without a limit of 32."""
    own = items(ours(), ITEMS, spread=100, worker=["work"])
    others = [items(theirs(), ITEMS, spread=q, worker=["work", q]) for q in ("unlimited", "limited")]
    for what, result, *other in zip(["Enqueues", "Finished queue items"], own, *others, strict=True):
        report(what, result, "DBOS", *other)


def test_one_ordered_queue(ours, theirs):
    _, own = items(ours(), ORDERED_ITEMS, spread=1, worker=["work"])
    _, other = items(theirs(), ORDERED_ITEMS, spread="ordered", worker=["work", "ordered"])
    report("Finished items of one ordered queue", own, "DBOS", other)


@pytest.mark.parametrize("each", [10, STEPS // 3])
def test_workflow_steps(ours, theirs, each):
    workflows = STEPS // each if each == 10 else 1

    def steps(system, table, *queue):
        system.record("start_workflows", workflows, each, *queue)
        result = system.work_off(workflows, ["work", *queue])
        assert system.row(f"SELECT count(*) FROM {table}") == (workflows * each,)
        return result._replace(count=workflows * each)

    own = steps(ours(), "agents_app_fiberstep")
    other = steps(theirs(), "dbos.operation_outputs", "unlimited")
    report(f"Steps of {workflows:,} workflow(s) of {each:,}", own, "DBOS", other)


def test_submitting(ours, release):
    own, old = (system.record("submit", SUBMISSIONS) for system in (ours(), ours(release)))
    report("submit_messages", own, "the release", old)


def test_due_schedules(ours, release):
    """Each is in a conversation of its own, and its callback writes a row."""

    def run(system, **limit):
        system.run("make_due", SCHEDULES)
        result = system.work_off(SCHEDULES, ["work"], ["beat"], **limit)
        assert system.row("SELECT count(*) FROM digests")[0] >= result.count
        return result

    own = run(ours())
    old = run(ours(release), give_up_after=own.seconds * RELEASE_TIMES)
    report("Due schedules", own, "the release", old)
    print(f"\n{own.count:,} took {own.seconds:.1f} s. The release ran {old.count:,} in {old.seconds:.1f} s.")


def test_idling(deployment):
    at_defaults(deployment, "test")
    pids = [process.popen.pid for process in deployment.processes]
    time.sleep(3)
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(IDLE_SECONDS)
    shares = [(cpu_seconds(pid) - used) / IDLE_SECONDS for pid, used in zip(pids, before, strict=True)]
    print("\nIdle: {:.1%} of a core (web {:.1%}, worker {:.1%}, beat {:.1%})".format(sum(shares), *shares))
