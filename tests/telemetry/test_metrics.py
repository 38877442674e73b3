from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from agents_app.models import Conversation, Fiber, Submission
from agents_app.runtime.worker import runner
from agents_app.testing import drain
from tests.support.runner import on_runner_loop


def test_outcomes_are_counted_once_they_are_committed(otel, echo):
    class Worker(echo):
        def note(self, payload):
            pass

    agent = Worker("c")
    agent.save_messages("Hello"), agent.save_messages("fail")
    agent.start_fiber("note")
    drain()
    cancelled = agent.submit_messages("1")
    with transaction.atomic():
        agent.cancel_submission(cancelled.submission_id)
        transaction.set_rollback(True)
    agent.cancel_submission(cancelled.submission_id)
    agent.submit_messages("2"), agent.submit_messages("3")
    agent.clear()
    assert otel.totals(
        "agents.work.finished", "gen_ai.agent.name", "agents.work.kind", "agents.work.status"
    ) == {
        "worker turn completed": 1,
        "worker turn error": 1,
        "worker turn aborted": 1,
        "worker turn skipped": 2,
        "worker job completed": 1,
    }
    assert otel.totals("agents.work.wait", "agents.work.kind", of="count") == {"turn": 2, "job": 1}
    assert otel.points("agents.work.recovered") == []


def test_only_a_runner_reports_the_backlog_and_the_oldest_wait(otel, echo, gate):
    class Elsewhere(echo):
        def note(self, payload):
            pass

    hour = timedelta(hours=1)
    Elsewhere("c").submit_messages("Hello"), Elsewhere("c").queue("note")
    Submission.objects.update(claimable_at=timezone.now() - hour)
    Fiber.objects.update(claimable_at=timezone.now() + hour)
    paused = Submission.objects.filter(pk=Elsewhere("d").submit_messages("Hello").pk)
    paused.update(paused_by="a limit", claimable_at=timezone.now() + hour)
    Conversation.objects.update(agent="not-deployed-here")
    echo("c").submit_messages("hold"), echo("c").submit_messages("next")
    assert otel.points("agents.backlog") == []
    on_runner_loop(lambda: runner.current().serve())
    gate.wait_until_reached()
    assert otel.totals("agents.backlog", "agents.work.type", "agents.work.state") == {
        "turn running": 1,
        "turn due": 2,
        "turn rate_limited": 1,
        "turn delayed": 0,
        "fiber running": 0,
        "fiber due": 0,
        "fiber rate_limited": 0,
        "fiber delayed": 1,
    }
    waits = otel.totals("agents.oldest_wait", "agents.work.type")
    assert {name: round(seconds / 3600) for name, seconds in waits.items()} == {"turn": 1, "fiber": 0}
    gate.open()
