"""Finding a turn, what happened to it, and why it waits."""

from datetime import UTC, datetime, timedelta

from django.core import mail as django_mail
from django.utils import timezone

from agents_app.models import Fiber, OutgoingEmail, Process, ReceivedEmail, Schedule, Submission, Usage
from agents_app.runtime.definitions import agents
from tests.admin.shop import (
    Desk,
    Hooked,
    Stuck,
    assert_in_order,
    interrupted,
    letter,
    listed,
    listing,
    mail,
    page,
    ran,
    run,
    words,
)

MESSAGE_ID = "CAF+x=Y_9@Mail.Example.org"


def test_an_event_id_is_found_as_people_paste_it(desk, admin_client):
    turn = desk.submit_messages("Paid", idempotency_key="evt_1NaB")
    odd = desk.submit_messages("Shipped", idempotency_key="order:7, shipped.")
    for pasted in [
        *("evt_1NaB", " evt_1NaB\t", '"evt_1NaB"', "`evt_1NaB`", "“evt_1NaB”", "evt_1NaB\u200b"),
        *('"id": "evt_1NaB",', "X-GitHub-Delivery: evt_1NaB", "id=evt_1NaB", turn.submission_id.upper()),
    ]:
        assert listed(admin_client, Submission, q=pasted) == [turn.pk], pasted
    assert listed(admin_client, Submission, q="order:7, shipped.") == [odd.pk]
    for pasted in ("evt_1", "%", '"', "<>", "é" * 5000):
        assert listed(admin_client, Submission, q=pasted) == []


def test_a_message_id_is_found_as_people_paste_it(desk, admin_client):
    received, bare = mail(desk, f"<{MESSAGE_ID}>"), mail(desk, "no-brackets@example.org")
    run()
    turn, other = desk.submissions
    for pasted in [
        *(MESSAGE_ID, f"<{MESSAGE_ID}>", f"Message-ID: <{MESSAGE_ID}>", f"message-id:\r\n <{MESSAGE_ID}> "),
        *(f"In-Reply-To: <{MESSAGE_ID}>", f"rfc822msgid:{MESSAGE_ID}", f"message-id=<{MESSAGE_ID}>,"),
    ]:
        assert listed(admin_client, Submission, q=pasted) == [turn.pk], pasted
    assert listed(admin_client, Submission, q="<no-brackets@example.org>") == [other.pk]
    assert listed(admin_client, ReceivedEmail, q=MESSAGE_ID) == [received.pk]
    assert listed(admin_client, ReceivedEmail, q="Bob@Example.org") == [bare.pk, received.pk]


def test_the_message_id_of_a_sent_mail_finds_it_and_its_turn(desk, admin_client):
    mail(desk, "<1@example.org>")
    run()
    hooked = ran(Hooked("hooked").submit_messages("Hi"))
    other = desk.send_email(letter(to="Zoe <zoe@example.org>"))
    turns, deliveries = [desk.submissions.get(), hooked], Fiber.objects.filter(kind="delivery").order_by("pk")
    for sent, turn, delivery in zip(django_mail.outbox, turns, deliveries[:2], strict=True):
        pasted = sent.message()["Message-ID"]
        assert listed(admin_client, Submission, q=pasted) == [turn.pk]
        assert listed(admin_client, OutgoingEmail, q=pasted) == [delivery.pk]
    assert listed(admin_client, OutgoingEmail, q="ZOE@example.org") == [other.pk]


def test_a_mail_that_started_no_turn_is_pointed_to(desk, admin_client, staff_with):
    bounce = mail(desk, "<2@example.org>", subject="Away", more="Auto-Submitted: auto-replied\n")
    assert page(bounce) in admin_client.get(listing(Submission), {"q": "2@example.org"}).text
    assert "so the agent was not told" in words(admin_client.get(page(bounce)))
    assert admin_client.get(page(bounce, "raw")).content == bytes(bounce.raw)
    client = staff_with("view_submission")
    assert "Away" not in words(client.get(listing(Submission), {"q": "2@example.org"}))
    assert client.get(page(bounce, "raw")).status_code == 403


def test_turns_are_filtered_by_status_and_conversation(desk, admin_client):
    failed, waiting = ran(desk.submit_messages("fail")), desk.submit_messages("Hi")
    other = Desk("other").submit_messages("Hi")
    assert listed(admin_client, Submission, status="error") == [failed.pk]
    assert listed(admin_client, Submission, status="open") == [other.pk, waiting.pk]
    for query in ({"q": "order-1001"}, {"q": "admin-desk/order-1001"}):
        assert listed(admin_client, Submission, **query) == [waiting.pk, failed.pk]
    assert listed(admin_client, Submission, conversation__id__exact=other.conversation_id) == [other.pk]


def test_a_webhooks_timeline_runs_from_its_trigger_to_the_delivery(desk, admin_client, committed):
    for _ in range(3):
        with committed():
            turn = Hooked("c").submit_messages("Where is it?", idempotency_key="evt_1", source="webhook")
    run()
    Usage.objects.update(input_tokens=1200, output_tokens=34, cost="0.0021", estimated=False)
    assert_in_order(
        words(admin_client.get(page(turn))),
        *("webhook", "2 duplicates were ignored.", "Where is it?", "Started after a wait of"),
        *("Asked function:scripted", "1,200 tokens in, 34 out, $0.0021", "Called look_up", "A-1001"),
        *("Called track", "The courier did not answer.", "Traceback", "Asked", "Ended after", "on Tuesday"),
        *("Hook: on_chat_response completed", "Delivery of an email completed"),
        *("Attempts 1", "Tokens 2,468", "Cost $0.0042", "evt_1"),
    )


def test_a_mails_timeline_has_the_mail_and_the_reply(desk, admin_client, committed):
    for _ in range(2):
        with committed():
            received = mail(desk, f"<{MESSAGE_ID}>", text="Is it coming?")
    run()
    turn, delivery = desk.submissions.get(), OutgoingEmail.objects.get(kind="delivery")
    response = admin_client.get(page(turn))
    assert_in_order(
        words(response),
        *("“A question” from bob@example.org", MESSAGE_ID, "1 duplicate was ignored.", "Is it coming?"),
        *("on Tuesday", "Delivery of an email completed"),
    )
    assert page(received) in response.text
    assert page(delivery) in response.text
    assert page(turn) in admin_client.get(page(received)).text
    assert "Re: A question bob@example.org" in words(admin_client.get(listing(OutgoingEmail)))
    assert_in_order(
        words(admin_client.get(page(delivery))), "Re: A question", "Tuesday", "To bob@example.org"
    )


def test_failures_show_their_cause(desk, admin_client):
    turn, workflow = desk.submit_messages("fail"), ran(desk.run_workflow("flow", {"order": 7}))
    assert_in_order(words(admin_client.get(page(turn))), "RuntimeError: The provider is down.", "Traceback")
    assert "StepFailed" in words(admin_client.get(listing(Fiber)))
    shown = words(admin_client.get(page(workflow)))
    assert_in_order(shown, "Step first", "a result", "Step divide", "ZeroDivisionError", '"order": 7')


def test_open_work_says_why_it_waits(desk, admin_client, monkeypatch):
    def why(row):
        return words(admin_client.get(page(row))).partition("What happened")[0]

    monkeypatch.setattr("agents_app.runtime.fibers.fiber_attempt.backoff", lambda attempt, **limits: 3600)
    for row, reason in [
        (ran(desk.run_workflow("flow", "sleep")), "asleep at “nap”, until"),
        (ran(desk.run_workflow("flow", "wait")), "waiting for the event “paid”, with no time limit"),
        (ran(desk.queue("stumble")), "Attempt 1 failed. It will be tried again at"),
        (desk.queue("note"), "behind another fiber"),
        (ran(Stuck("stuck").submit_messages("Hi")), "on_start, which keeps failing"),
        (interrupted(desk), "Its process stopped while it ran."),
        (turn := desk.submit_messages("First"), "ready, but no runner is alive"),
        (second := desk.submit_messages("Second"), "behind another turn"),
    ]:
        assert reason in why(row)
    assert page(turn) in admin_client.get(page(second)).text
    assert_in_order(words(admin_client.get(listing(Fiber))), "Start: on_start", "pending", "The start broke.")
    Process.objects.record("runner", "a runner")
    assert "waiting for a runner to have room" in why(turn)
    turn.claim()
    assert "It is running now." in why(turn)
    turn.change(claimable_at=timezone.now() - timedelta(seconds=1))
    assert "Its runner has gone silent. Another will take it over." in why(turn)
    monkeypatch.delitem(agents.classes, Desk.slug)
    assert "No agent is called “admin-desk”" in words(admin_client.get(listing(Submission)))


def test_a_schedule_shows_its_rhythm_its_runs_and_why_it_is_overdue(desk, admin_client, settings):
    schedule = desk.schedule("0 9 * * *", "stumble", "No luck.", tz="Europe/Paris", name="digest")
    overdue = {"next_run_at": timezone.now() - timedelta(days=2)}
    desk.schedules.update(**overdue)
    shown = words(admin_client.get(listing(Schedule), {"q": "digest"}))
    assert_in_order(shown, "0 9 * * * (Europe/Paris)", "overdue, since no runner is alive")
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "celery"}
    assert "no tick from Celery beat" in words(admin_client.get(page(schedule)))
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "embedded"}
    run()
    desk.schedules.update(**overdue)
    shown = words(admin_client.get(page(schedule)))
    assert_in_order(shown, "its last run has not ended", "Latest runs", "ValueError: No luck.")


def test_a_schedules_next_run_is_in_its_own_zone(desk, admin_client):
    schedule = desk.schedule("0 9 * * *", "note", tz="Asia/Tokyo")
    desk.schedules.update(next_run_at=datetime(2100, 1, 5, tzinfo=UTC))
    with timezone.override("Europe/Paris"):
        for address in (listing(Schedule), page(schedule)):
            assert "09:00:00 Asia/Tokyo Jan 5 2100, 01:00:00 Europe/Paris" in words(admin_client.get(address))
    desk.schedules.update(tz="Nowhere/Known")
    assert "Jan" in words(admin_client.get(page(schedule)))


def test_a_run_whose_turn_was_cancelled_does_not_read_as_completed(desk, admin_client, monkeypatch):
    monkeypatch.setattr(Desk, "on_chat_message", lambda self, turn: turn.signal.abort())
    schedule = desk.schedule("0 9 * * *", "digest")
    admin_client.post(page(schedule, "do", "run"))
    run()
    fiber = desk.fibers.get()
    assert (fiber.status, desk.submissions.get().status) == ("completed", "aborted")
    for address in (page(schedule), page(fiber), listing(Fiber)):
        response = admin_client.get(address)
        assert_in_order(words(response), "turn cancelled", "its turn did not complete")
        assert "completed</span>" not in response.text


def test_a_turn_cancelled_in_the_queue_keeps_its_message_until_the_history_is_cleared(desk, admin_client):
    turn = desk.submit_messages("Never mind")
    admin_client.post(page(turn, "do", "cancel"))
    expected = ["never reached the agent", "Never mind", "aborted", "Cancelled in the admin."]
    assert_in_order(words(admin_client.get(page(turn.conversation))), *expected)
    ran(desk.submit_messages("Later"))
    assert_in_order(words(admin_client.get(page(turn.conversation))), *expected, "Later")
    desk.clear()
    assert "Never mind" not in words(admin_client.get(page(turn.conversation)))


def test_a_missed_run_says_so_and_can_be_filtered_for(desk, admin_client):
    schedule = desk.schedule_every(86400, "note", grace=60)
    desk.schedules.update(next_run_at=timezone.now() - timedelta(hours=1))
    run()
    assert "It was missed" in words(admin_client.get(page(schedule)))
    assert listed(admin_client, Fiber, status="skipped") == [desk.fibers.get().pk]
    assert "?status=skipped" in admin_client.get(listing(Fiber)).text
