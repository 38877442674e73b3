"""How many of one tenant's BACKLOG (5,000) start before another's single turn or job, on two runners."""

import os

import pytest
from django.utils import timezone

from agents_app.models import Conversation, Fiber, Submission
from tests.support.processes import until
from tests.support.queues import backlog

BACKLOG = int(os.environ.get("BACKLOG", 5000))
SLOTS = 2 * 32


def conversations(tenant, count):
    rows = (Conversation(agent="busy", name=f"{tenant} {n}", tenant=tenant) for n in range(count))
    return Conversation.objects.bulk_create(rows)


@pytest.mark.timeout(600)
def test_fairness(deployment):
    deployment.agents = {"RUNNER": deployment.agents["RUNNER"]}
    deployment.runner()
    deployment.runner()
    crowd = conversations("large", BACKLOG)
    for kind, model in {"job": Fiber, "turn": Submission}.items():
        backlog(kind, crowd)
        started = model.objects.filter(share="tenant large").exclude(started_at=None)
        until(lambda started=started: started.count() > 2 * SLOTS, timeout=120)
        counts = []
        for number in range(5):
            [row] = backlog(kind, conversations(f"small {kind} {number}", 1))  # No runner is notified.
            arrived = timezone.now()
            until(lambda row=row: row.refresh_from_db() or row.started_at, timeout=120)
            counts.append(started.filter(started_at__range=(arrived, row.started_at)).count())
        waiting = model.objects.filter(started_at=None)
        print(f"\nA single {kind} started after {counts} of the crowd's, in five tries.", end=" ")
        print(f"There are {SLOTS} slots, and {waiting.count():,} were still waiting.")
        waiting.update(status="skipped", finished_at=timezone.now())
