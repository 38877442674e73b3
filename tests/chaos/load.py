"""One conversation's life: work asked for in every way, watched by its tabs until all of it is over."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.message import EmailMessage
from functools import partial

from tests.chaos.clients import Tab
from tests.chaos.cluster import LEASE, TIMEOUT
from tests.chaos.script import TOOLS, Script

WAYS = {"send": 6, "submit": 6, "queue": 2, "schedule": 2, "job": 1, "workflow": 1, "mail": 2, "rollback": 1}
ENDINGS = {"stop": 14, "follow": 3, "ramble": 2, "fail": 1}
AHEAD = 2  # How many requests may be waiting for their turns, so that the load keeps to the site's pace.
DOUBLED = 0.2  # The share of requests that are made twice at once.


def pick(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def soon(check, timeout, *, every=0.1):
    """Whether it came true in time. If not, the checker will say what is wrong."""
    deadline = time.monotonic() + timeout
    while not (result := check()) and time.monotonic() < deadline:
        time.sleep(every)
    return result


class Conversation:
    def __init__(self, cluster, name, *, tabs=2, tenant=None, refusals=0):
        """The provider answers 429 to its first turn `refusals` times."""
        self.cluster, self.name, self.journal = cluster, name, cluster.journal
        self.refusals = refusals
        if tenant:
            cluster.call(name, "create", tenant=tenant)
        self.tabs = [Tab(cluster, name) for _ in range(tabs)]

    def live(self, rng, requests, until):
        """Nothing that happens changes what is drawn from `rng`, so a seed always gives the same load."""
        ticking = rng.random() < 0.15 and self.ask("interval", Script(f"{self.name}-tick"))
        queued = deque()
        for number in range(requests):
            if len(queued) >= AHEAD:
                soon(partial(self._has_begun, queued.popleft()), 3 * LEASE)
            if until():
                break
            way = pick(rng, WAYS)
            tools = " ".join(name for name in TOOLS if rng.random() < 0.15)
            script = Script(f"{self.name}-{number}", words=rng.randint(2, 5), tools=tools)
            script = replace(script, refusals=0 if number else self.refusals)
            if way in ("send", "submit"):
                script = replace(script, then=pick(rng, ENDINGS))
            work_id = self.ask(way, script, twice=rng.random() < DOUBLED)
            time.sleep(rng.uniform(0, 0.5))
            if script.then == "ramble" or (way == "submit" and rng.random() < 0.1):
                self.cancel(script, work_id)
            elif way == "send" and rng.random() < 0.1:
                self.journal.write("cancelling", key=script.key)
                rng.choice(self.tabs).stop(work_id)
            elif way != "rollback":
                queued.append(script.follow_up.key if way == "job" else script.key)
            if rng.random() < 0.1:
                self.tabs[-1].reload()
        if ticking:
            self.cluster.call(self.name, "unschedule", schedule_id=ticking)

    def ask(self, way, script, *, twice=False):
        self.journal.write("asked", conversation=self.name, script=str(script), way=way)
        with ThreadPoolExecutor(2) as pool:
            copies = [pool.submit(self._ask, way, script) for _ in range(1 + (twice and way != "send"))]
        return [copy.result() for copy in copies][-1]

    def cancel(self, script, request_id):
        self.journal.write("cancelling", key=script.key)
        answer = self.cluster.call(self.name, "cancel", request_id=request_id)
        self.journal.write("cancelled", key=script.key, **answer)

    def settle(self, timeout=TIMEOUT):
        """Only reads, so that nothing but the product itself can have brought stuck work to its end."""
        before, moved_at = None, time.monotonic()
        while work := self.cluster.call(self.name, "open_work")["work"]:
            if work != before:
                before, moved_at = work, time.monotonic()
            elif time.monotonic() > moved_at + timeout:
                break
            time.sleep(min(0.3 * len(work), 2))
        if settled := not work:
            stored = self.cluster.call(self.name, "report")["messages"]
            settled = soon(lambda: all(t.transcript == stored and not t.streams for t in self.tabs), timeout)
        for tab in self.tabs:
            tab.close()
        return settled

    def _has_begun(self, key):
        return key in self.journal.begun()

    def _ask(self, way, script):
        if way == "send":
            answer = {"work_id": self.tabs[0].send(script), "accepted": True}
        elif way == "mail":
            answer = {"work_id": None, "accepted": self._mail(script)["accepted"]}
        else:
            answer = self.cluster.call(self.name, "order", way=way, script=str(script))
        if way != "rollback":
            self.journal.write("acked", key=script.key, **answer)
        return answer["work_id"]

    def _mail(self, script):
        mail = EmailMessage()
        mail["From"], mail["To"] = f"{script.key}@example.org", f"chaos+{self.name}@example.com"
        mail["Message-ID"] = f"<{script.key}@example.org>"
        mail.set_content(str(script))
        return self.cluster.post("/agents/mail", mail.as_bytes())
