"""With default settings, the time from `kill -9` of a runner until a tab sees its turn stream again.

KILLS is how many (8). A second runner is up throughout: a Celery worker, or embedded a Daphne process.
"""

import os
import time
from random import Random
from statistics import median

import pytest

from tests.chaos.conftest import cluster
from tests.chaos.load import Conversation
from tests.chaos.script import Script
from tests.support.processes import until

__all__ = ["cluster"]

KILLS = int(os.environ.get("KILLS", 8))


def seconds_to_stream_again(cluster, name, delay):
    conversation, script = Conversation(cluster, name), Script(name, then="ramble")
    request_id, tab = conversation.ask("submit", script), conversation.tabs[0]
    until(lambda: tab.tokens, "the first token")
    time.sleep(delay)
    pid = cluster.journal.events("token")[-1].pid
    runner = next(process for process in cluster.processes if process.popen.pid == pid)
    killed = time.monotonic()
    runner.kill()
    until(lambda: any(attempt > 1 for *_, attempt in tab.tokens.copy()), "the takeover", timeout=120)
    took = time.monotonic() - killed
    conversation.cancel(script, request_id)
    conversation.settle()
    cluster.restart(runner)
    return took


@pytest.mark.timeout(3600)
def test_takeover(cluster):
    cluster.agents = {"RUNNER": cluster.agents["RUNNER"], "POLL_SECONDS": 0.5}  # The test site polls faster.
    cluster.boot(webs=1 if cluster.redis else 2, beats=0)
    rng = Random(1)  # Spreads the kills over the heartbeat's period.
    times = [seconds_to_stream_again(cluster, f"c{n}", rng.uniform(0, 2)) for n in range(KILLS)]
    print(f"\nStreaming again after {median(times):.1f} s (median of {KILLS}),", end=" ")
    print(f"at best {min(times):.1f} s and at worst {max(times):.1f} s.")
