"""The CPU that telemetry adds to a turn, with no SDK and with one that exports nothing."""

import time
from contextlib import nullcontext
from statistics import median

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai.models.test import TestModel

from agents_app import Agent
from agents_app.llm import tracing
from agents_app.models import Submission
from agents_app.telemetry import propagation, work
from agents_app.testing import scripted_model

ROUNDS, TURNS = 20, 20


def cpu_ms(function, times):
    started = time.process_time()
    for number in range(times):
        function(number)
    return (time.process_time() - started) * 1000 / times


def test_the_hooks_of_a_plain_turn_with_no_sdk():
    """By themselves, since they are far smaller than the noise in a whole turn."""
    row, model = Submission(), TestModel()

    def hooks(number):
        propagation.current()
        work.claiming(row)
        with propagation.continuing(None), work.attempt("plain", row):
            tracing.records_messages()
            tracing.observed(lambda instrument: nullcontext(), model, None, in_traced_run=False)
        work.finished([row])

    print(f"\nThe hooks with no SDK: {cpu_ms(hooks, 20_000) * 1000:.0f} µs a turn")


def test_a_plain_turn_with_and_without_an_sdk(local):
    class Plain(Agent):
        pass

    def turns(name):
        with scripted_model(*["Your order ships today."] * TURNS):
            return cpu_ms(lambda number: Plain(name).save_messages("Where is it?"), TURNS)

    traces, meters = TracerProvider(), MeterProvider([InMemoryMetricReader()])
    turns("warm-up")
    pairs = []
    for number in range(ROUNDS):
        without = turns(f"without-{number}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("opentelemetry.trace._TRACER_PROVIDER", traces)
            patch.setattr("opentelemetry.metrics._internal._METER_PROVIDER", meters)
            pairs.append((without, turns(f"with-{number}") - without))
    print(
        "\nA turn: {:.1f} ms with no SDK, and {:.2f} ms more with one".format(
            *map(median, zip(*pairs, strict=True))
        )
    )
