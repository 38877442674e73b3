"""Faults that the chaos run found, each brought about on purpose."""

import asyncio
import signal
import threading
from contextlib import closing

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from agents_app import Agent, tool
from agents_app.runtime.process import event_loop
from tests.processes.agents import Reciter, mark
from tests.runtime.tools.conftest import Script, call
from tests.support.processes import until
from tests.support.runner import texts


def lose_the_database():
    """Raises what the driver raises: PostgreSQL ends the session, or SQLite's write lock is not to be had."""
    if connection.vendor == "postgresql":
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
    with transaction.atomic(), closing(connection.copy()) as other:
        other.cursor().execute("PRAGMA busy_timeout = 0")
        other.cursor().execute("BEGIN IMMEDIATE")


class Unlucky(Agent):
    """Its code loses the database the first time that it gets to the place which the conversation names."""

    abstract = True
    model = Script().model

    def visit(self, place):
        if place == self.name:
            self.visits.append(place)
            if len(self.visits) == 1:
                lose_the_database()
        return "done"

    def get_instructions(self, turn):
        return self.visit("turn")

    def on_chat_response(self, result):
        self.visit("hook")

    @tool(atomic=True)
    def atomic(self):
        Group.objects.create(name=f"effect {len(self.visits)}")
        return self.visit("atomic")

    @tool(idempotent=True)
    def idempotent(self):
        return self.visit("idempotent")

    @tool
    def plain(self):
        return self.visit("plain")

    def item(self, payload):
        self.visit("item")

    def workflow(self, payload):
        self.fiber.step("only", lambda: self.visit("step"), retry=1)

    def hopeless(self, payload):
        lose_the_database()

    def mistaken(self, payload):
        connection.cursor().execute("SELECT * FROM nowhere")


@pytest.fixture
def unlucky(serving, monkeypatch):
    monkeypatch.setattr("agents_app.runtime.process.outages.backoff", lambda attempt, **limits: 0)
    return type("Visitor", (Unlucky,), {"visits": []})


def only_fiber(agent):
    until(lambda: not agent.fibers.open().exists(), "the fiber to end")
    return agent.fibers.get()


@pytest.mark.parametrize("place", ["turn", "atomic", "idempotent"])
def test_a_turn_that_loses_the_database_is_recovered(unlucky, place):
    result = unlucky(place).save_messages(call("atomic" if place == "turn" else place))
    assert (result.status, result.text, len(unlucky.visits)) == ("completed", "done", 2)
    assert Group.objects.count() == (place != "idempotent")


def test_a_plain_tool_that_loses_the_database_is_not_run_again(unlucky):
    result = unlucky("plain").save_messages(call("plain"))
    assert (result.status, len(unlucky.visits)) == ("completed", 1)


@pytest.mark.parametrize("place", ["hook", "item", "step"])
def test_losing_the_database_uses_up_no_attempt_of_background_work(unlucky, place):
    agent = unlucky(place)
    {
        "hook": lambda: agent.save_messages("hi"),
        "item": lambda: agent.queue("item", retry=1),
        "step": lambda: agent.run_workflow("workflow"),
    }[place]()
    fiber = only_fiber(agent)
    assert (fiber.status, fiber.attempts, len(unlucky.visits)) == ("completed", 1, 2)


@pytest.mark.parametrize(("callback", "attempts"), [("mistaken", 1), ("hopeless", 3)])
def test_other_database_errors_and_endless_outages_still_fail(unlucky, monkeypatch, callback, attempts):
    monkeypatch.setattr("agents_app.runtime.fibers.fiber_attempt.MAX_ATTEMPTS_IN_OUTAGES", 3)
    monkeypatch.setattr("agents_app.runtime.process.outages.SITE_CODE_SECONDS", 0)
    unlucky("c").queue(callback, retry=1)
    fiber = only_fiber(unlucky("c"))
    assert (fiber.status, fiber.attempts) == ("error", attempts)


def test_a_thread_stops_waiting_when_the_servers_loop_has_stopped(monkeypatch):
    async def stop_and_hang():
        loop.stop()
        await asyncio.Event().wait()

    with closing(asyncio.new_event_loop()) as loop:
        monkeypatch.setattr(event_loop, "get", lambda: loop)
        server = threading.Thread(target=loop.run_forever)
        server.start()
        with pytest.raises(RuntimeError, match="The server stopped"):
            event_loop.run(stop_and_hang())
        server.join()
        loop.run_until_complete(asyncio.wait(asyncio.all_tasks(loop)))


def test_a_caller_that_was_frozen_and_taken_for_dead_gets_back_in_the_queue(deployment, serving):
    agent = Reciter("c")
    agent.submit_messages("4")
    until(lambda: agent.submissions.running().exists())
    code = "from tests.processes.agents import Reciter; Reciter('c').save_messages(lambda messages: '11')"
    caller = deployment.start("-m", "django", "shell", "-c", code)
    caller.wait_for(lambda: agent.submissions.count() == 2, "its place in the queue")
    with transaction.atomic():  # So that it is not frozen with SQLite's write lock.
        caller.send(signal.SIGSTOP)
    mark("go on")
    until(lambda: agent.submissions.filter(status="skipped").exists(), "its lease to run out")
    caller.send(signal.SIGCONT)
    assert caller.popen.wait(60) == 0
    assert texts(agent) == ["4", "0123456789", "11", "0123456789"]
