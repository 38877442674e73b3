"""Cancel, retry, resume, pause, run now, approve and deny."""

import re
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.contrib.admin.models import LogEntry
from django.utils import timezone

from agents_app.models import Approval, Conversation, Fiber, OutgoingEmail, Schedule, Submission
from agents_app.runtime.definitions import agents
from tests.admin.shop import (
    Desk,
    assert_in_order,
    interrupted,
    letter,
    listed,
    listing,
    page,
    ran,
    run,
    words,
)
from tests.support.runner import texts


def pending_call(desk, tool="refund"):
    ran(desk.submit_messages(f"{tool} it"))
    return desk.approvals.last()


def refused_mail(desk):
    with patch("agents_app.mail.delivering.deliver", side_effect=OSError("No route.")):
        return ran(desk.send_email(letter()))


def daily(desk):
    return desk.schedule("0 9 * * *", "note", "a day")


def paused(desk):
    desk.pause_schedule((schedule := daily(desk)).schedule_id)
    return schedule


ACTIONS = [
    (Submission, "cancel", lambda desk: desk.submit_messages("Hi"), "Cancelled.", {"status": "aborted"}),
    (Submission, "retry", lambda desk: ran(desk.submit_messages("fail")), "Retried.", {"status": "pending"}),
    (Fiber, "cancel", lambda desk: desk.queue("note"), "Cancelled.", {"status": "aborted"}),
    (Fiber, "resume", lambda desk: ran(desk.queue("stumble", retry=1)), "Resumed.", {"status": "pending"}),
    (Fiber, "resolve", interrupted, "Marked as completed.", {"status": "completed"}),
    (OutgoingEmail, "cancel", lambda desk: desk.send_email(letter()), "Cancelled.", {"status": "aborted"}),
    (OutgoingEmail, "resume", refused_mail, "Retried.", {"status": "pending"}),
    (Schedule, "run", daily, "Started.", {"last_run_at__isnull": False}),
    (Schedule, "pause", daily, "Paused.", {"paused": True}),
    (Schedule, "resume", paused, "Resumed.", {"paused": False}),
    (Schedule, "cancel", daily, "Cancelled.", None),
    (Approval, "approve", pending_call, "Approved.", {"approved": True, "answered_by__username": "staff"}),
    (Approval, "deny", pending_call, "Denied.", {"approved": False, "answered_by__username": "staff"}),
]


def act(client, model, action, *rows, **extra):
    form = {"action": action, "_selected_action": [row.pk for row in rows], **extra}
    response = client.post(listing(model), form, follow=True)
    return confirm(client, response) if 'name="confirmed"' in response.text else response


def confirm(client, question):
    form = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', question.text))
    return client.post(question.wsgi_request.get_full_path(), form, follow=True)


@pytest.mark.parametrize(
    ("model", "action", "make", "logged", "outcome"),
    ACTIONS,
    ids=[f"{v[0].__name__}-{v[1]}" for v in ACTIONS],
)
def test_an_action_needs_the_change_permission_and_is_logged_once(
    desk, staff_with, model, action, make, logged, outcome
):
    row, name = make(desk), model._meta.model_name
    button, rows = page(row, "do", action, model=model), model.objects.filter(pk=row.pk)

    def happened():
        return rows.filter(**outcome).exists() if outcome else not rows.exists()

    others = {f"change_{other._meta.model_name}" for other, *_ in ACTIONS if other is not model}
    client = staff_with(f"view_{name}", "change_conversation", *others)
    assert button not in client.get(page(row, model=model)).text
    assert client.post(button).status_code == 403
    client.post(listing(model), {"action": action, "_selected_action": row.pk})
    assert not happened()

    client = staff_with(f"change_{name}")
    assert button in client.get(page(row, model=model)).text
    assert "Press the button again." in client.get(button, follow=True).text  # As after signing in again.
    assert not happened()
    for _ in range(2):  # A double click.
        assert client.post(button).status_code == 302
    assert happened()
    entries = LogEntry.objects.values_list("object_id", "change_message", "user__username")
    assert list(entries) == [(str(row.pk), logged, "staff")]
    if outcome:
        assert logged in client.get(page(row, "history", model=model)).text


def test_an_action_changes_what_it_can_and_counts_the_rest(desk, admin_client):
    turns = [ran(desk.submit_messages("fail")), desk.submit_messages("One"), desk.submit_messages("Two")]
    shown = words(act(admin_client, Submission, "cancel", *turns))
    assert "Cancelled: 2 submissions." in shown
    assert "Already ended: 1 submission." in shown
    assert [turn.status for turn in desk.submissions] == ["error", "aborted", "aborted"]
    assert LogEntry.objects.count() == 2


def test_cancelling_from_a_list_asks_first_and_spares_rows_that_came_since(desk, admin_client):
    turns = [desk.submit_messages(f"Number {n}") for n in range(12)]
    form = {"action": "cancel", "_selected_action": turns[0].pk, "select_across": 1, "index": 0}
    question = admin_client.post(f"{listing(Submission)}?status=open", form)
    assert_in_order(words(question), "Cancel: 12 submissions?", "order-1001: Number 11", "and 2 more")
    assert desk.submissions.open().count() == 12
    late = desk.submit_messages("Late")
    assert "Cancelled: 12 submissions." in words(confirm(admin_client, question))
    assert list(desk.submissions.open()) == [late]


def test_an_expired_approval_does_not_read_as_denied(desk, admin_client):
    call = pending_call(desk)
    desk.approvals.update(expires_at=timezone.now() - timedelta(seconds=1))
    run()
    assert listed(admin_client, Approval, status="denied") == []
    assert listed(admin_client, Approval, status="expired") == [call.pk]
    for address in (page(call, model=Approval), page(call.submission), page(call.conversation)):
        shown = words(admin_client.get(address))
        assert "refund expired" in shown
        assert "denied" not in shown.lower()


def test_too_large_a_selection_changes_nothing(desk, admin_client, monkeypatch):
    monkeypatch.setattr("agents_app.admin.actions.MAX_AT_ONCE", 1)
    turns = [desk.submit_messages("One"), desk.submit_messages("Two")]
    assert "at most 1 at a time" in words(act(admin_client, Submission, "cancel", *turns))
    assert desk.submissions.open().count() == 2


def test_a_button_goes_back_to_its_page_on_this_site_only(desk, admin_client):
    turn = desk.submit_messages("Hi")
    for back, expected in [(page(turn), page(turn)), ("https://example.org/", listing(Submission))]:
        assert admin_client.post(page(turn, "do", "cancel"), {"next": back}).url == expected


def test_cancelling_for_an_agent_that_was_removed_says_so(desk, admin_client, monkeypatch):
    turn = desk.submit_messages("Waiting")
    monkeypatch.delitem(agents.classes, Desk.slug)
    assert "There is no agent called" in words(act(admin_client, Submission, "cancel", turn))


def test_run_now_leaves_the_rhythm_alone_and_uses_a_one_off_up(desk, admin_client):
    repeating, once = paused(desk), desk.schedule(3600, "note", "once")
    act(admin_client, Schedule, "run", repeating, once)
    assert "its last run has not ended" in words(act(admin_client, Schedule, "run", repeating))
    run()
    assert sorted(texts(desk)) == ["Noted a day.", "Noted once."]
    assert list(desk.schedules.values_list("next_run_at", "paused")) == [(repeating.next_run_at, True)]
    assert "It has just run" in words(act(admin_client, Schedule, "run", repeating))  # A double click.
    desk.schedules.update(last_run_at=timezone.now() - timedelta(seconds=6))
    act(admin_client, Schedule, "run", repeating)
    run()
    assert texts(desk).count("Noted a day.") == 2


def test_open_approvals_are_listed_and_an_answer_lets_the_turn_go_on(desk, admin_client):
    call = pending_call(desk)
    assert 'refund {"order":"A-1001"}' in words(admin_client.get(listing(Approval)))
    act(admin_client, Approval, "approve", call)
    run()
    assert listed(admin_client, Approval) == listed(admin_client, Approval, status="denied") == []
    assert listed(admin_client, Approval, status="approved", q="refund") == [call.pk]
    shown = words(admin_client.get(page(call, model=Approval)))
    assert "Approved by admin" in shown
    assert "Refunded." in shown


def test_a_tools_own_permission_is_needed_too(desk, staff_with):
    call, client = pending_call(desk, "write_off"), staff_with("change_approval")
    response = client.get(listing(Approval))
    assert "someone with auth.add_group" in words(response)
    assert page(call, "do", "approve", model=Approval) not in response.text
    assert "You may not answer this request." in words(act(client, Approval, "approve", call))
    assert desk.approvals.exists()
    act(staff_with("change_approval", "add_group"), Approval, "approve", call)
    assert not desk.approvals.exists()


def test_staff_may_only_deny_their_own_call_if_its_tool_says_so(desk, admin_client, admin_user, monkeypatch):
    other, own = (pending_call(each, "pay_out") for each in (desk, Desk.create("own", owner=admin_user)))
    for address in (listing(Approval), page(own, model=Approval), page(own.conversation)):
        response = admin_client.get(address)
        assert page(own, "do", "approve", model=Approval) not in response.text
        assert page(own, "do", "deny", model=Approval) in response.text
        assert "Whoever asked for it may not approve it." in words(response)
    assert page(other, "do", "approve", model=Approval) in admin_client.get(listing(Approval)).text
    monkeypatch.delitem(agents.classes, Desk.slug)
    assert listed(admin_client, Approval) == [own.pk, other.pk]


def test_a_late_answer_is_told_who_was_first(desk, admin_client):
    desk.answer_approval((call := pending_call(desk)).call_id, True, user=desk.owner)
    response = admin_client.post(page(call, "do", "deny", model=Approval), follow=True)
    assert "It was already approved by ada." in words(response)
    assert "It was already approved by ada." in words(act(admin_client, Approval, "deny", call))


def test_the_right_to_retry_mail_reaches_no_other_fiber(desk, staff_with):
    job = desk.queue("note")
    staff_with("change_outgoingemail").post(page(job, "do", "cancel", model=OutgoingEmail))
    assert desk.fibers.get().status == "pending"


def test_rows_cannot_be_added_edited_or_deleted_by_themselves(desk, admin_client):
    rows = [desk.submit_messages("Waiting"), desk.queue("note"), daily(desk)]
    addresses = [f"{listing(model)}add/" for model in (Conversation, Submission, Fiber, Schedule)]
    addresses += [page(row, view) for row in rows for view in ("change", "delete")]
    assert {admin_client.post(address, {"post": "yes"}).status_code for address in addresses} == {403}
    act(admin_client, Submission, "delete_selected", rows[0], post="yes")
    assert desk.submissions.exists()
