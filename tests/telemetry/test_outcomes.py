"""An attempt gives up its lease with its last write, and must not take that for a lease that it lost."""

import threading
import time

import pytest

from agents_app import Agent
from agents_app.models import Conversation
from agents_app.runtime.execution import heartbeat
from agents_app.runtime.process import db
from agents_app.runtime.turns.attempt import current_attempt
from tests.support.processes import until
from tests.support.runner import stall, wait_for_chunks


@pytest.fixture
def beat_after_each_write(monkeypatch):
    """The heartbeat runs after a commit, and before the task that wrote hears of it."""
    run = db.reconnecting

    def run_and_beat(step):
        result = run(step)
        if threading.current_thread().name.startswith("agents-write"):
            for rows, tokens in heartbeat._by_model():
                heartbeat._beat(rows, tokens)
            time.sleep(0.02)  # Lets the loop act on it first.
        return result

    monkeypatch.setattr(db, "reconnecting", run_and_beat)


def first_outcome(otel, span):
    return until(lambda: otel.attributes(span), "the span")[0]["agents.attempt.outcome"]


@pytest.mark.parametrize(("text", "outcome"), [("Hello", "completed"), ("fail", "error")])
def test_a_turns_span_says_how_it_ended(otel, echo, beat_after_each_write, serving, text, outcome):
    echo("c").submit_messages(text)
    assert first_outcome(otel, "invoke_agent echo") == outcome


def test_a_turn_that_stalls_is_postponed(otel, echo, beat_after_each_write, serving):
    wait_for_chunks(turn := echo("c").submit_messages("hold"))
    stall(turn)
    assert first_outcome(otel, "invoke_agent echo") == "postponed"


def test_a_turn_that_is_cancelled_is_stopped(otel, echo, beat_after_each_write, serving):
    wait_for_chunks(turn := echo("c").submit_messages("hold"))
    echo("c").cancel_submission(turn.submission_id)
    assert first_outcome(otel, "invoke_agent echo") == "stopped"


def test_so_is_one_that_is_erased_just_before_its_last_write(
    otel, echo, serving, background, monkeypatch, caplog
):
    releasing = heartbeat.releasing

    def release_and_erase(lease):
        releasing(lease)
        background(Conversation.objects.all().delete).result()

    monkeypatch.setattr(heartbeat, "releasing", release_and_erase)
    echo("c").submit_messages("Hello")
    assert first_outcome(otel, "invoke_agent echo") == "stopped"
    assert "echo/c" not in caplog.text


def test_and_one_that_is_erased_just_before_an_earlier_write(otel, serving, background, monkeypatch, caplog):
    class Patient(Agent):
        async def on_chat_message(self, turn):
            background(Conversation.objects.all().delete).result()
            await current_attempt().announce_wait(60)

    monkeypatch.setattr(heartbeat, "lost", lambda token: None)  # As if another process had erased it.
    Patient("c").submit_messages("Hello")
    assert first_outcome(otel, "invoke_agent patient") == "stopped"
    assert "patient/c" not in caplog.text


@pytest.mark.parametrize(("divisor", "outcome"), [(1, "completed"), (0, "error")])
def test_a_callbacks_span_says_how_it_ended(otel, beat_after_each_write, serving, divisor, outcome):
    class Sums(Agent):
        def divide(self, payload):
            return 1 / payload

    Sums("c").queue("divide", divisor)
    assert first_outcome(otel, "queue sums.divide") == outcome
