"""Whether threads, connections or memory grow under steady work. It reads /proc, so it needs Linux.

In each of ROUNDS (10) rounds, four sockets each call a sync `@rpc` method CALLS (500) times, stream from
another and fetch a page. Then come turns and queued callbacks. The first two rounds warm the site up.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.contrib.auth.models import User
from django.db import connection

from agents_app.models import Fiber, Submission
from benchmarks.running import at_defaults, memory_mb
from tests.live.visitors import Visitor
from tests.processes.agents import Busy, Reciter
from tests.site.agents import Owned
from tests.support.processes import until

ROUNDS, CALLS = int(os.environ.get("ROUNDS", 10)), int(os.environ.get("CALLS", 500))
WARM_UP = 2
# Pools may still grow to the most work that is ever under way at once, which is what these allow for.
MOST_GROWTH = {"threads": 16, "descriptors": 32, "connections": 8, "MB": 30}


def call(visitor):
    tab = visitor.tab()
    for n in range(CALLS):
        assert tab.call("add", n, 1)[-1]["result"] == n + 1
        if n % 20 == 0:
            assert tab.call("countTo", 3)[-1]["result"] == "finished"
        tab.frames.clear()
    assert visitor.get("get-messages").status == 200
    visitor.leave()


def readings(pids):
    def entries(folder):
        return sum(len(list(Path(f"/proc/{pid}/{folder}").iterdir())) for pid in pids)

    found = {"threads": entries("task"), "descriptors": entries("fd"), "MB": round(memory_mb(*pids))}
    if connection.vendor == "postgresql":  # SQLite's are among the descriptors.
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            found["connections"] = cursor.fetchone()[0]
    return found


@pytest.mark.timeout(3600)
def test_soak(deployment):
    web, user = at_defaults(deployment, "test"), User.objects.create(username="ada")
    agents = [Owned.create(str(n), owner=user) for n in range(4)]
    pids, rounds = [process.popen.pid for process in deployment.processes], []
    print(f"\nPython {sys.version.split()[0]}, {connection.vendor}")
    for number in range(1, ROUNDS + 1):
        with ThreadPoolExecutor(4) as sockets:
            list(sockets.map(call, [Visitor(web, agent, user, None) for agent in agents]))
        for n in range(20):
            Reciter(f"{number}-{n % 4}").submit_messages("10")
            Busy(f"{number}-{n % 4}").queue("ask", "hi")
        until(lambda: not (Fiber.objects.open() or Submission.objects.open()), timeout=300)
        rounds.append(readings(pids))
        print(
            f"{number * CALLS * 4:>7,} calls:", ", ".join(f"{n:,} {what}" for what, n in rounds[-1].items())
        )
    growth = {what: n - rounds[WARM_UP - 1][what] for what, n in rounds[-1].items()}
    assert {what: n for what, n in growth.items() if n > MOST_GROWTH[what]} == {}
