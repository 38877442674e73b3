"""A seeded run: load and faults side by side, until there have been enough of both."""

import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from itertools import count
from random import Random

from tests.chaos.evidence import gather
from tests.chaos.faults import Faults
from tests.chaos.load import Conversation, pick

CONVERSATIONS_AT_ONCE = 8
REQUESTS_PER_CONVERSATION = 16
TENANTS = ["large", "large", "large", "small", "other", None]
REFUSALS = [1, 0, 0, 2, 0, 0, 0]
FAULTS_AT_ONCE = 3
SPARE_FAULTS = 20  # For kinds that have yet to hit running work.


class Run:
    def __init__(self, cluster, *, seed, turns, faults):
        self.cluster, self.seed, self.turns, self.faults = cluster, seed, turns, faults
        self._conversations = []
        self._faults = Faults(cluster, every_kind=faults > 0)
        self._numbers = count()
        self._over = threading.Event()

    def go(self):
        with ThreadPoolExecutor(CONVERSATIONS_AT_ONCE + 1) as pool:
            visitors = [pool.submit(self._converse) for _ in range(CONVERSATIONS_AT_ONCE)]
            supervisor = pool.submit(self._supervise, visitors)
            try:
                self._do_harm()
            finally:
                self._over.set()
        for part in (*visitors, supervisor):
            part.result()
        return gather(self.cluster, self._conversations)

    def _supervise(self, visitors):
        while wait(visitors, timeout=0.5).not_done:
            self._faults.supervise()

    def _converse(self):
        try:
            while not self._over.is_set():
                name = f"c{(number := next(self._numbers))}"
                rng = Random(f"{self.seed} {name}")
                conversation = Conversation(
                    self.cluster,
                    name,
                    tabs=rng.choice([1, 1, 2]),
                    tenant=TENANTS[number % len(TENANTS)],
                    refusals=REFUSALS[number % len(REFUSALS)],
                )
                self._conversations.append(conversation)
                conversation.live(rng, REQUESTS_PER_CONVERSATION, self._over.is_set)
                if not conversation.settle():
                    break
        finally:
            self._over.set()

    def _do_harm(self):
        """Faults are spread by turns, not by time, so that a slow machine gets the same run."""
        faults, rng, under_way = self._faults, Random(self.seed), set()
        each_once = rng.sample(list(faults.kinds), len(faults.kinds))
        total = max(self.faults, len(each_once))
        with ThreadPoolExecutor(FAULTS_AT_ONCE) as pool:
            for number in range(total):
                if not self._reach(self.turns * (number + 1) / (total + 1)):
                    break
                first = number < len(each_once)
                kind = each_once[number] if first else pick(rng, faults.kinds)
                under_way.add(pool.submit(faults.strike, kind, Random(f"{self.seed} {number}"), surely=first))
                while len(under_way) >= FAULTS_AT_ONCE:
                    over, under_way = wait(under_way, return_when=FIRST_COMPLETED)
                    for fault in over:
                        fault.result()
        for fault in under_way:
            fault.result()
        for _ in range(SPARE_FAULTS):
            missed = faults.kinds.keys() - {e.fault for e in self.cluster.journal.events("fault") if e.hit}
            if missed and not self._over.is_set():
                faults.strike(min(missed), rng, surely=True)
        self._reach(self.turns)

    def _reach(self, turns):
        while len(self.cluster.journal.begun()) < turns:
            if self._over.wait(0.25):
                return False
        return True
