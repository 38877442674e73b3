"""Aimed runs that show the checker failing: without each of three safeguards, and with no work to hit.

They start a site each, so only `make chaos` runs them.
"""

import signal
from contextlib import nullcontext

import pytest

from tests.chaos.checker import violations
from tests.chaos.cluster import LEASE, TIMEOUT
from tests.chaos.evidence import gather
from tests.chaos.faults import FREEZE, KILL, Faults
from tests.chaos.load import Conversation
from tests.chaos.outages import long_transaction
from tests.chaos.script import Script
from tests.support.processes import until

both_ways = pytest.mark.parametrize("removed", [False, True], ids=["with", "without"])


def held(cluster, script, without):
    """Start a turn, and return its conversation and the runner in which it has come to its hold."""
    cluster.without = without or ""
    cluster.boot(webs=1 if cluster.redis else 2, beats=0)
    conversation = Conversation(cluster, "aimed")
    conversation.ask("submit", script)
    pid = until(lambda: cluster.journal.events("holding"), "the hold", TIMEOUT)[0].pid
    return conversation, next(process for process in cluster.processes if process.popen.pid == pid)


def kill_and_restart(cluster, runner):
    Faults(cluster).note(KILL, runner)
    runner.kill()
    cluster.restart(runner)


def broken(cluster, conversation):
    return set(violations(gather(cluster, [conversation])))


@both_ways
def test_fencing_keeps_a_thawed_runner_from_writing(cluster, removed):
    tool = "atomic" if cluster.postgres else "plain"  # On SQLite an atomic tool holds the write lock.
    conversation, runner = held(cluster, Script("k", tools=tool, hold=tool), removed and "fencing")
    # A process that was frozen with SQLite's one write lock would stop its successor too.
    with nullcontext() if cluster.postgres else long_transaction(cluster):
        Faults(cluster).note(FREEZE, runner)
        runner.send(signal.SIGSTOP)
    until(lambda: cluster.journal.events("hook"), "another runner to finish the turn", TIMEOUT)
    cluster.open_gate()
    runner.send(signal.SIGCONT)
    until(lambda: not cluster.journal.running(), "the thawed tool to return", TIMEOUT)
    runner.terminate()  # By now its transaction is over, one way or the other.
    cluster.restart(runner)
    conversation.settle()
    expected = {"turns_never_overlap"} | ({"atomic_effects_happen_once"} if cluster.postgres else set())
    assert broken(cluster, conversation) == (expected if removed else set())


@both_ways
def test_the_sweeper_finds_a_killed_runners_turn(cluster, removed):
    conversation, runner = held(cluster, Script("k", tools="plain", hold="plain"), removed and "sweeper")
    kill_and_restart(cluster, runner)
    conversation.settle(5 * LEASE if removed else TIMEOUT)
    found = broken(cluster, conversation)
    assert found >= {"work_ends_once", "hooks_are_delivered_in_order"} if removed else not found


@both_ways
def test_deduplication_keeps_a_repeated_hook_from_asking_twice(cluster, removed):
    conversation, runner = held(cluster, Script("k", then="follow", hold="hook"), removed and "deduplication")
    kill_and_restart(cluster, runner)
    conversation.settle()
    found = broken(cluster, conversation)
    assert found >= {"work_ends_once", "history_holds_each_input_once_in_order"} if removed else not found


def test_a_run_fails_if_its_faults_hit_no_running_work(cluster):
    conversation = Conversation(cluster.boot(webs=1, workers=1, beats=0), "idle")
    conversation.ask("submit", Script("k"))
    conversation.settle()
    kill_and_restart(cluster, (cluster.workers or cluster.webs)[0])
    assert broken(cluster, conversation) == {"faults_hit_running_work"}
