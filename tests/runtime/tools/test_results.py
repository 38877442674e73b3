"""A tool that did its work is not said to have failed, whatever it returns."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from agents_app import Agent, tool
from agents_app.testing import scripted_model, tool_call


@dataclass
class Figure:
    value: float


def part_for(output):
    class Reporter(Agent):
        @tool
        def report(self):
            return output

    with scripted_model(tool_call("report"), "Done."):
        return Reporter("c").save_messages("Report").message["parts"][1]


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        ([float("nan"), {"a": float("-inf")}, Figure(float("inf"))], [None, {"a": None}, {"value": None}]),
        ({date(2026, 1, 2): {Decimal("1.5"): "\ud800"}}, {"2026-01-02": {"1.5": "\ud800"}}),
        ([{("a", 1): 1, 2: 2, None: 3}], [{'["a", 1]': 1, "2": 2, "null": 3}]),
    ],
    ids=["not numbers", "dates as keys", "other keys"],
)
def test_what_json_lacks_is_spelled_in_it(db, output, stored):
    assert part_for(output).get("output") == stored


@pytest.mark.parametrize("output", ["x" * 1001, b"\xff"], ids=["too large", "not text"])
def test_a_result_that_cannot_be_stored_is_told_from_a_failure(db, settings, output):
    settings.AGENTS = {**settings.AGENTS, "MAX_MESSAGE_BYTES": 1000}
    assert part_for(output)["errorText"].startswith("The tool ran")
