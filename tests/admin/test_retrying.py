"""Retry finishes what the failure stopped, and keeps the record of it."""

from datetime import timedelta

import pytest
from django.core import mail as django_mail
from django.db.models import F

from agents_app.admin import trends
from agents_app.models import Fiber, Message, Submission
from tests.admin.shop import Desk, assert_in_order, mail, page, ran, run, words


@pytest.fixture
def fail(desk, settings, monkeypatch):
    """Runs all work while the provider is down, and returns the turn that failed."""
    settings.AGENTS = {**settings.AGENTS, "CALLBACK_ATTEMPTS": 1}

    def down(self, turn):
        raise ConnectionError("The provider is down.")

    def fail():
        with monkeypatch.context() as patch:
            patch.setattr(Desk, "on_chat_message", down)
            run()
        return desk.submissions.get(status="error")

    return fail


@pytest.mark.parametrize("trigger", ["mail", "raise", "return"])
def test_the_mail_is_sent_once_a_retry_succeeds(desk, admin_client, fail, trigger):
    if trigger == "mail":
        mail(desk, "<1@example.org>")
    else:
        admin_client.post(page(desk.schedule("0 9 * * *", "digest", trigger), "do", "run"))
    assert fail().retry()
    admin_client.post(page(fail(), "do", "retry"))
    run()
    assert [turn.status for turn in desk.submissions] == ["completed"]
    assert [sent.subject for sent in django_mail.outbox] == [
        "Re: A question" if trigger == "mail" else "Your digest"
    ]
    assert set(desk.fibers.values_list("status", flat=True)) == {"completed"}
    shown = words(admin_client.get(page(desk.fibers.first())))
    assert ("Failed after" in shown) == (trigger != "return")


def test_a_job_is_not_repeated_and_the_turn_says_so(desk, admin_client, fail):
    job = desk.start_fiber("digest", "raise")
    (turn := fail()).retry()
    assert (ran(job).status, django_mail.outbox) == ("error", [])
    assert "Job: digest had stopped before this turn ended" in words(admin_client.get(page(turn)))


def test_a_callback_that_did_not_wait_for_the_turn_is_not_repeated(desk, fail, monkeypatch):
    monkeypatch.setattr(Desk, "note", lambda self, payload: self.submit_messages("Hi"))
    desk.queue("note")
    turn = fail()
    Fiber.objects.update(finished_at=turn.finished_at - timedelta(seconds=1))
    assert turn.retry()
    assert desk.fibers.get().status == "completed"


def test_a_retry_keeps_the_failure_the_attempts_and_the_times(desk, admin_client, fail):
    desk.submit_messages("Hello")
    turn, ago = fail(), timedelta(hours=5)
    Submission.objects.update(**{name: F(name) - ago for name in ("created_at", "started_at", "finished_at")})
    Message.objects.update(created_at=F("created_at") - ago)
    sent = Message.objects.get().created_at
    turn.retry()
    assert ran(turn).status == "completed"
    assert Message.objects.get(role="user").created_at == sent
    assert_in_order(
        words(admin_client.get(page(turn))),
        *("Failed after 1 attempt", "ConnectionError: The provider is down.", "Traceback", "Queued again"),
        *("Started after", "completed", "Attempts 2"),
    )
    slots = trends.measure(trends.PERIODS["day"])
    assert sum(slot.waited + slot.ran for slot in slots) < 3600
    assert sum(slot.backlog for slot in slots[:-2]) == 0
