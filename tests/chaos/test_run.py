"""CHAOS_SEED, CHAOS_TURNS and CHAOS_FAULTS size the run. By default it has each basic fault once."""

import os
from pprint import pformat

import pytest

from tests.chaos.checker import violations
from tests.chaos.figures import figures
from tests.chaos.run import Run

SEED = int(os.environ.get("CHAOS_SEED", 1))
TURNS = int(os.environ.get("CHAOS_TURNS", 60))
FAULTS = int(os.environ.get("CHAOS_FAULTS", 0))


@pytest.mark.timeout(300 + 2 * TURNS)
def test_nothing_is_lost(cluster):
    cluster.impatient = FAULTS > 0
    cluster.agents["RATE_LIMITS"] = {"function": {"requests": 900, "tokens": 1_000_000}}
    seen = Run(cluster.boot(), seed=SEED, turns=TURNS, faults=FAULTS).go()
    found = violations(seen)
    print(f"\nSeed {SEED}, {cluster.agents['RUNNER']}. The journal and the logs are in {cluster.folder}.")
    print(*figures(seen), f"Violations: {sum(map(len, found.values()))}", sep="\n")
    if found:
        pytest.fail(pformat(found, width=200), pytrace=False)
    assert len(seen.turns) >= TURNS
    assert seen.of("limited")
    assert len({report["tenant"] for report in seen.reports.values()}) > 3
    assert len(seen.of("fault")) >= FAULTS
