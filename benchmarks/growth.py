"""Whether costs grow faster than the work. Each is measured at a size and at ten times that size.

It all runs in this process, under a cap on its memory. It needs Linux. A CPU time is the best of three
runs. A fourth counts the statements, and the most memory that Python held.
"""

import json
import resource
import time
import tracemalloc
from itertools import count
from pathlib import Path

import pytest
from django.db import connection
from django.db.models.functions import Now

from agents_app import Agent
from agents_app.conf import conf
from agents_app.live import markdown
from agents_app.live.frame_builder import FrameBuilder
from agents_app.live.reading import Cursor, read_update
from agents_app.models import Conversation, Fiber
from agents_app.runtime.fibers import steps
from agents_app.runtime.process import db
from agents_app.runtime.turns import ending, starting
from agents_app.testing import drain
from agents_app.wire.messages import user_message
from agents_app.wire.text import TooLarge, parse_request
from tests.support.queues import queue_up, send

MEMORY_CAP = 1500 * 2**20
FLAT, LINEAR = 2, 30  # The most that a cost may be multiplied by. A quadratic one would be by 100.
NOISE = {"ms": 1, "statements": 1, "MB": 0.1}
REPEATS = 10  # Of a step that is too short to time alone.

names = map(str, count())

# Each case is given an agent class and a size. It yields what is to be measured, once for each run.


def behind_a_queue(step):
    def case(agent_class, size):
        agent = queue_up(agent_class(next(names)), size)
        if connection.vendor == "postgresql":  # Or the plans would depend on when autovacuum last ran.
            connection.cursor().execute("VACUUM ANALYZE agents_app_submission, agents_app_fiber")
        while True:
            yield lambda: [step(agent) for _ in range(REPEATS)]

    return case


def submitting(agent):
    agent.submit_messages("One more")


def turn(agent):
    conversation = Conversation.objects.at(agent._address).get()
    ending.cancel(agent, db.transact(starting.claim, conversation.pk).submission.submission_id)
    read_update(agent._address, Cursor(conversation.pk, conversation.version), last=None, in_full=False)


def submitting_among_others(agent_class, size):
    """The queue's ids are far apart, so it has to be counted."""
    agent = queue_up(agent_class(next(names)), size)
    queue_up(agent_class(next(names)), conf().MAX_PENDING_TURNS)
    submitting(agent)
    while True:
        yield lambda: [submitting(agent) for _ in range(REPEATS)]


def queueing(agent):
    agent.queue("work", 0)


def emptying(method):
    def case(agent_class, size):
        while True:
            yield getattr(queue_up(agent_class(next(names)), size), method)

    return case


def opening(part):
    def case(agent_class, size):
        def snapshot():
            update = read_update(agent._address, None, last=None, in_full=True)
            assert (
                len(FrameBuilder(for_widget=False).snapshot(update.transcript)) < conf().MAX_REQUEST_BYTES / 2
            )

        agent = agent_class(next(names))
        for _ in range(size):
            agent.persist_messages({"role": "user", "parts": [part]})
        while True:
            yield snapshot

    return case


def repeating(work, make_text):
    def case(agent_class, size):
        text = make_text(size)
        while True:
            yield lambda: work(text)

    return case


def parse(text):
    parse_request(text, "A request", max_bytes=conf().MAX_REQUEST_BYTES)


def refuse(text):
    with pytest.raises(TooLarge):
        parse(text)


def objects(size):
    return f'{{"messages":[{"{}," * size}0]}}'


def sleeping(agent_class, size):
    def run():
        workflow = agent_class(next(names)).run_workflow("work", size)
        for _ in range(size + 1):
            drain()
            workflow.steps.filter(wake_at__gt=Now()).update(wake_at=Now())
            Fiber.objects.update(claimable_at=Now())
        workflow.refresh_from_db()
        assert workflow.status == "completed"

    while True:
        yield run


PHOTO = {"type": "file", "mediaType": "image/jpeg", "url": "data:image/jpeg;base64," + "A" * 2_800_000}
PROSE = (
    "Some **words**, a [link](/a) and more words than that, to make up a line of a hundred characters.\n\n"
)

CASES = {
    "Ten submissions, by waiting turns": (behind_a_queue(submitting), 990, FLAT),
    "The same, with others' turns in between": (submitting_among_others, 990, LINEAR),
    "Ten sends from a client, by waiting turns": (behind_a_queue(send), 990, FLAT),
    "Claim, end and report ten turns, by waiting turns": (behind_a_queue(turn), 990, FLAT),
    "Ten queue items, by waiting items": (behind_a_queue(queueing), 990, FLAT),
    "clear(), by waiting turns": (emptying("clear"), 990, LINEAR),
    "delete(), by waiting turns and items": (emptying("delete"), 990, LINEAR),
    "A snapshot, by photos of 2 MB": (opening(PHOTO), 13, LINEAR),
    "A snapshot, by messages of 50 KB": (opening(user_message("word " * 10_000)["parts"][0]), 100, LINEAR),
    "Parse a request, by messages": (
        repeating(parse, lambda size: json.dumps({"messages": [user_message(PROSE * 2)] * size})),
        4000,
        LINEAR,
    ),
    "Parse a request, by empty objects": (repeating(parse, objects), 49_000, LINEAR),
    "Refuse a request, by empty objects": (repeating(refuse, objects), 1_080_000, LINEAR),
    "Markdown, by characters of prose": (
        repeating(markdown.render, lambda n: PROSE * (n // 100)),
        19_900,
        LINEAR,
    ),
    "Markdown, by brackets": (repeating(markdown.render, lambda size: "[" * size), 19_900, LINEAR),
    "A workflow, by steps with a sleep after each": (sleeping, 10, LINEAR),
}


def cpu_seconds():
    """Of this process and its session's on PostgreSQL. Unlike a clock's time, it hardly depends on load."""
    if connection.vendor == "sqlite":
        return time.process_time()
    connection.ensure_connection()
    nanoseconds = Path(f"/proc/{connection.connection.info.backend_pid}/schedstat").read_text().split()[0]
    return time.process_time() + int(nanoseconds) / 1e9


def measure(runs):
    def counting(execute, *args):
        next(statements)
        return execute(*args)

    times, statements = [], count()
    for _ in range(3):
        run, began = next(runs), cpu_seconds()
        run()
        times.append(cpu_seconds() - began)
    run = next(runs)
    tracemalloc.start()
    with connection.execute_wrapper(counting):
        run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"ms": min(times) * 1000, "statements": next(statements), "MB": peak / 2**20}


@pytest.fixture
def too_steep(local):
    """Gives a function that measures a case, and returns the units in which its cost grew too fast."""

    class Growing(Agent):
        def work(self, steps):
            for n in range(steps):
                self.fiber.step(f"step {n}", lambda n=n: n)
                self.fiber.sleep(f"sleep {n}", 3600)

    def too_steep(name, case, size, most):
        small, large = measure(case(Growing, size)), measure(case(Growing, size * 10))
        figures = "; ".join(
            f"{round(small[unit], 1):,} to {round(large[unit], 1):,} {unit}" for unit in NOISE
        )
        print(f"\n{name}, {size:,} to {size * 10:,}, on {connection.vendor}: {figures}", end=" ")
        return [unit for unit, noise in NOISE.items() if large[unit] > most * max(small[unit], noise)]

    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, before[1]))
    yield too_steep
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.mark.parametrize("name", CASES)
def test_growth(too_steep, name):
    assert too_steep(name, *CASES[name]) == []


# These show that the benchmark can fail.


def test_a_workflow_that_asks_for_each_finished_step_is_too_steep(too_steep, monkeypatch):
    monkeypatch.setattr(steps, "finished", lambda fiber: {})
    assert "statements" in too_steep("Broken on purpose: a workflow", sleeping, 5, LINEAR)


def test_a_submission_that_reads_the_queue_is_too_steep(too_steep):
    def reading_first(agent):
        list(agent.submissions.values_list("pk", "request_id", "status"))
        submitting(agent)

    assert "ms" in too_steep("Broken on purpose: ten submissions", behind_a_queue(reading_first), 990, FLAT)


def test_memory_is_capped(too_steep):
    with pytest.raises(MemoryError):
        bytearray(MEMORY_CAP)
