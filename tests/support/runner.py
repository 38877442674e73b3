"""The runner inside the test's own process, and agents to give it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connections

from agents_app import Agent
from agents_app.conf import conf
from agents_app.runtime.definitions import agents
from agents_app.runtime.pacing import allowance
from agents_app.runtime.process import db, event_loop
from agents_app.runtime.turns import chunk_log
from agents_app.runtime.worker import runner
from agents_app.wire.messages import text_of
from tests.support.processes import until


def on_runner_loop(function):
    async def call():
        result = function()
        return await result if asyncio.iscoroutine(result) else result

    return event_loop.submit(call()).result(60)


def skip_ahead(seconds):
    """Moves the clock of the runner's loop on for good, and lets the timers that fall due run."""

    async def skip():
        loop = asyncio.get_running_loop()
        earlier = loop.time
        loop.time = lambda: earlier() + seconds
        await asyncio.sleep(0.001)

    on_runner_loop(skip)


def stall(submission):
    """Ends its first attempt. One try would not do: the stall timer is paused while a write is under way."""
    first = type(submission).objects.filter(pk=submission.pk, claims=1).exclude(lease_token=None)
    until(lambda: not first.exists() or pass_the_stall_limit(), "the turn to stall")


def pass_the_stall_limit():
    skip_ahead(2 * conf().STALL_SECONDS)


@pytest.fixture(autouse=True)
def _forget_agents():
    """Defining an agent registers it, and one that a test defines must last no longer than the test."""
    before = dict(agents.classes)
    yield
    agents.classes.clear()
    agents.classes.update(before)


@pytest.fixture(autouse=True)
def _forget_rate_limits():
    """What the process remembers of them would outlive their rows."""
    yield
    allowance.known.clear()


@pytest.fixture
def local(transactional_db, settings):
    """A real database and no server: turns run only when someone waits for them."""
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "embedded", "SHUTDOWN_SECONDS": 0.2}
    yield
    on_runner_loop(lambda: runner.current().stop())
    writer = on_runner_loop(chunk_log._writer)
    until(lambda: not on_runner_loop(lambda: writer._running or writer._waiting), "the last chunks")
    on_runner_loop(_finish_writes)
    on_runner_loop(lambda: setattr(runner.current(), "stopping", False))


async def _finish_writes():
    """A write outlives its cancelled task. If pytest-django then blocks it, its transaction never ends."""
    all_idle = threading.Barrier(db._writers(), timeout=30)
    await asyncio.gather(*(db.write_once(all_idle.wait) for _ in range(all_idle.parties)))
    await db._on_thread("write-group", lambda: None)


@pytest.fixture
def serving(local):
    """The same with the embedded runner taking work, as in a server."""
    on_runner_loop(lambda: runner.current().serve())


@pytest.fixture
def background(local):
    """Calls a function on another thread, with a connection of its own, and returns the future."""

    def closing(function, *args, **kwargs):
        try:
            return function(*args, **kwargs)
        finally:
            connections.close_all()

    pool = ThreadPoolExecutor(32)
    yield lambda *call, **kwargs: pool.submit(closing, *call, **kwargs)
    pool.shutdown(wait=False)


@pytest.fixture
def gate():
    return Gate()


class Gate:
    """Holds a turn at a known point."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    async def apass(self):
        self._reached.set()
        while not self._open.is_set():  # noqa: ASYNC110 - it is opened from another thread.
            await asyncio.sleep(0.005)

    def pass_(self):
        self._reached.set()
        assert self._open.wait(30)

    def wait_until_reached(self):
        assert self._reached.wait(30)

    def open(self):
        self._open.set()


@pytest.fixture
def echo(local, gate):
    """An agent class that replies "re: <input>". It stops at the gate in mid-reply to "hold"."""

    class Echo(Agent):
        async def on_chat_message(self, turn):
            text = text_of(turn.messages[-1])
            yield "re: "
            if text == "hold":
                await gate.apass()
            if text == "fail":
                raise ValueError("a secret cause")
            yield text

    return Echo


def texts(agent):
    return [text_of(message) for message in agent.messages]


def wait_for_chunks(submission):
    until(lambda: any("text-delta" in body for body in submission.chunk_bodies()), "the first words")


def outlast_the_lease(submission):
    """Returns once it has been renewed at a time when it would otherwise have run out."""
    submission.refresh_from_db()
    renewed = submission.claimable_at + timedelta(seconds=conf().LEASE_SECONDS)
    until(lambda: submission.refresh_from_db() or submission.claimable_at > renewed, "a late heartbeat")
