"""What a step costs behind many waiting turns, in statements and in SQLite's own instructions."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import signals
from agents_app.live.reading import Cursor, read_update
from agents_app.models import Conversation, Fiber, Submission
from agents_app.runtime.process import db
from agents_app.runtime.process.dispatch import TURNS
from agents_app.runtime.turns import ending, starting
from agents_app.runtime.worker import sweep
from tests.support.queues import instructions, queue_up, send


def claim(agent):
    return db.transact(starting.claim, Conversation.objects.pk_at(agent._address))


def claim_and_end(agent):
    ending.cancel(agent, claim(agent).submission.submission_id)


def look_while_one_runs(agent):
    assert claim(agent)
    assert not claim(agent)
    assert not sweep.ready_queues_of(Conversation.objects.pk_at(agent._address), [TURNS])


STEPS = {
    "submit": lambda agent: agent.submit_messages("One more"),
    "queue a callback": lambda agent: agent.queue("on_chat_response"),
    "send": lambda agent: [send(agent), send(agent)],
    "claim and end": claim_and_end,
    "look while one runs": look_while_one_runs,
    "read the news": lambda agent: read_update(agent._address, Cursor(), last=None, in_full=True),
}


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite counts its instructions.")
def test_a_step_costs_no_more_behind_a_long_queue(echo):
    def cost(name, waiting):
        agent = queue_up(echo(f"{name} {waiting}"), waiting)
        with instructions() as count:
            STEPS[name](agent)
        return count[0]

    costs = {name: (cost(name, 20), cost(name, 200)) for name in STEPS}
    assert {name: pair for name, pair in costs.items() if pair[1] > 1.2 * pair[0]} == {}


def test_clearing_takes_no_more_statements_for_more_turns_and_announces_each(echo):
    def receiver(**kwargs): ...

    def statements(waiting):
        agent = queue_up(echo(str(waiting)), waiting)
        send(agent)
        assert claim(agent)
        with CaptureQueriesContext(connection) as queries:
            agent.clear()
        assert [turn.status for turn in agent.submissions] == ["aborted", *["skipped"] * waiting]
        return len(queries)

    signals.turn_finished.connect(receiver, sender=echo)
    try:
        assert statements(30) == statements(3)
    finally:
        signals.turn_finished.disconnect(receiver, sender=echo)
    announced = [fiber.payload["row"] for fiber in Fiber.objects.filter(lane="signal").order_by("pk")]
    assert announced == [turn.pk for turn in Submission.objects.order_by("pk")]
