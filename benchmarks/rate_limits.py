"""A morning's digests against a provider that limits requests, while customers chat.

DIGESTS is how many (5,000), and LIMIT the requests that the provider allows in a minute (900). It enforces
that by the second. DECLARED=0 leaves the limit out of RATE_LIMITS, and then only failures are checked.
DIGEST_BY=ask or DIGEST_BY=prompt makes the digests with `ask`, or as turns with no callback.
"""

import json
import os
import threading
import time
from statistics import median
from uuid import uuid4

import pytest
from django.db.models import Sum
from django.utils import timezone
from websockets.sync.client import connect

from agents_app import user_message
from agents_app.models import Conversation, Fiber, Schedule, Submission
from agents_app.runtime.turns.submitting import submit_to_all
from tests.llm.standins.script import Failure
from tests.llm.standins.server import StandIn
from tests.processes.agents import effects

DIGESTS = int(os.environ.get("DIGESTS", 5000))
LIMIT = int(os.environ.get("LIMIT", 900))
DECLARED = os.environ.get("DECLARED") != "0"
DIGEST_BY = os.environ.get("DIGEST_BY", "save_messages")
PAUSE = max(1, 300 / LIMIT)  # Between live turns, which so take at most a fifth of the limit.


class LimitingProvider(StandIn):
    """A token bucket that holds a second's requests, and at least two."""

    request_queue_size = 512

    def __init__(self):
        super().__init__()
        self.rule, self._lock = self._limit, threading.Lock()
        self.answered = self.refused = 0
        self._room, self._filled_at = 0, 0

    def _limit(self, body):
        with self._lock:
            now, rate = time.monotonic(), LIMIT / 60
            self._room = min(self._room + (now - self._filled_at) * rate, max(rate, 2))
            self._filled_at = now
            if self._room >= 1:
                self._room, self.answered = self._room - 1, self.answered + 1
                return None
            self.refused += 1
            return Failure(429, "Rate limit reached.", "rate_limit_exceeded", {"Retry-After": "1"})


def live_turn_ms(web):
    with connect(f"ws://127.0.0.1:{web.port}/agents/probe-chat/{uuid4().hex}") as socket:
        body = json.dumps({"messages": [user_message("Where is my order?")]})
        sent = time.perf_counter()
        socket.send(
            json.dumps({"type": "cf_agent_use_chat_request", "id": uuid4().hex, "init": {"body": body}})
        )
        while not json.loads(socket.recv(120)).get("done"):
            pass
    return (time.perf_counter() - sent) * 1000


def start_digests():
    """Returns the rows that will stand for them."""
    crowd = Conversation.objects.bulk_create(
        Conversation(agent="digester", name=str(n)) for n in range(DIGESTS)
    )
    if DIGEST_BY == "prompt":
        submit_to_all([c.pk for c in crowd], "Sum up my orders.", idempotency_key="today")
        return Submission.objects.filter(conversation__agent="digester")
    daily = {"cron": "0 9 * * *", "tz": "UTC", "key": "digest", "next_run_at": timezone.now()}
    Schedule.objects.bulk_create(
        Schedule(conversation=c, callback=f"by_{DIGEST_BY}", max_attempts=3, **daily) for c in crowd
    )
    return Fiber.objects.filter(conversation__agent="digester")


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "only-for-tests")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with LimitingProvider() as server:
        yield server
        server.shutdown()


@pytest.mark.timeout(600 + DIGESTS * 180 // LIMIT)
def test_digests(deployment, provider):
    deployment.agents = {
        "RUNNER": deployment.agents["RUNNER"],
        "POLL_SECONDS": 0.5,
        "MODEL": provider.model("openai-chat"),
        "RATE_LIMITS": {"openai": {"requests": LIMIT}} if DECLARED else {},
    }
    web = deployment.web()
    if deployment.redis:
        deployment.worker()
        deployment.worker()
        deployment.beat()
    live_turn_ms(web)
    provider.answered = 0

    digests, began, live = start_digests(), timezone.now(), []
    while digests.filter(finished_at__isnull=False).count() < DIGESTS:
        live.append(live_turn_ms(web))
        time.sleep(PAUSE)
    took = (digests.latest("finished_at").finished_at - began).total_seconds()

    failed = digests.exclude(status="completed").count()
    failed_live = Submission.objects.filter(typed=True).exclude(status="completed").count()
    repeats = digests.aggregate(n=Sum("claims"))["n"] - DIGESTS
    share = provider.refused / (provider.answered + provider.refused)
    allowed = (DIGESTS + len(live)) * 60 / LIMIT
    print(f"\n{DIGESTS:,} digests by {DIGEST_BY}, at {LIMIT:,} requests a minute. Declared: {DECLARED}.")
    print(f"Digests that failed: {failed}. Attempts beyond the first: {repeats}.")
    print(f"Live turns that failed: {failed_live} of {len(live)}.", end=" ")
    print(f"They took {median(live):.0f} ms at the median, and {max(live):.0f} ms at most.")
    print(
        f"Refused: {provider.refused:,} of {provider.answered + provider.refused:,} requests ({share:.1%})."
    )
    print(f"Time: {took:.1f} s, where the limit allows {allowed:.1f} s ({took / allowed:.2f}x).")
    assert (failed, failed_live, repeats) == (0, 0, 0)
    assert DIGEST_BY == "prompt" or sorted(map(int, effects())) == list(range(DIGESTS))
    if DECLARED:
        assert share < 0.05
        assert took <= 1.2 * allowed
