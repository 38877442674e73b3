"""One writer stores the chunks of all of a process's turns, so no turn's fault may stop it."""

import asyncio
import gc

import pytest

from agents_app import Agent
from agents_app.runtime.execution import bus
from agents_app.runtime.process import db, db_threads
from agents_app.wire.pending import PendingChunks
from tests.support.runner import on_runner_loop


@pytest.fixture
def speak(serving):
    """Runs turns whose first words share a commit. Each says its name."""

    def speak(*names):
        class Speaker(Agent):
            async def on_chat_message(self, turn):
                await everyone.wait()
                yield self.name

        everyone = asyncio.Barrier(len(names))
        turns = [Speaker(name).submit_messages("Speak") for name in names]
        return [turn.wait(timeout=30).status for turn in turns]

    return speak


def test_chunks_that_cannot_be_encoded_fail_their_own_turn_alone(speak, monkeypatch):
    def take_unless_poisoned(self):
        if "poison" in self._deltas:
            raise MemoryError
        return take(self)

    take = PendingChunks.take
    monkeypatch.setattr(PendingChunks, "take", take_unless_poisoned)
    assert speak("one", "poison", "two") == ["completed", "error", "completed"]


def test_chunks_that_cannot_be_published_fail_no_turn(speak, monkeypatch, caplog):
    def publish(address, event):
        if isinstance(event, bus.Chunks):
            raise ValueError("Broken.")

    monkeypatch.setattr(bus, "publish", publish)
    assert speak("one", "two") == ["completed", "completed"]
    assert "could not be published" in caplog.text


def test_a_statement_is_handed_back_once_the_threads_have_stopped(local, monkeypatch):
    stopped, results = db_threads.Pool("test", 1, lambda: None), []
    stopped.shutdown()
    with monkeypatch.context() as patch:
        patch.setattr(db, "_pool", lambda purpose: stopped)
        on_runner_loop(lambda: db.try_statement(lambda: "ran", results.append))
    assert results == [None]


@pytest.mark.django_db
def test_a_turn_in_a_sites_test_leaves_no_event_loop_behind():
    class Brief(Agent):
        def on_chat_message(self, turn):
            return "Hi"

    def closed_loops_after(turns):
        for _ in range(turns):
            Brief("c").save_messages("Hello")
        gc.collect()
        return sum(issubclass(type(o), asyncio.BaseEventLoop) and o.is_closed() for o in gc.get_objects())

    assert closed_loops_after(1) >= closed_loops_after(3)
