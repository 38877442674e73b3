import re

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection

from agents_app import user_message
from agents_app.models import Conversation, Fiber, Message, Submission, ToolCall
from agents_app.runtime.conversations.history import set_summary
from agents_app.testing import send_as
from agents_app.wire.messages import is_internal
from tests.admin.shop import Desk, Hooked, assert_in_order, file, listed, listing, page, run, words
from tests.support.runner import texts


@pytest.fixture
def conversation(desk):
    return Conversation.objects.get()


def test_the_list_searches_and_filters(conversation, admin_client):
    Hooked.create("other")
    for query in ({"q": "1001"}, {"q": "ADA"}, {"agent": Desk.slug}):
        assert listed(admin_client, Conversation, **query) == [conversation.pk]
    assert len(listed(admin_client, Conversation)) == 2


def test_a_conversation_reads_as_a_chat(desk, conversation, admin_client):
    desk.persist_messages(user_message("A loyal customer.", internal=True))
    for text in ("Where is it?", "Please fail", "refund it"):
        send_as(desk.owner, desk, text)
        run()
    desk.submit_messages("Anyone there?")
    desk.queue("note")
    response = admin_client.get(page(conversation))
    assert_in_order(
        words(response),
        *("hidden from clients", "A loyal customer.", "User", "Where is it?", "I should look", "look_up"),
        *("A-1001", "The tool failed.", "on Tuesday", "Please fail", "The provider is down.", "Retry"),
        *("refund it", "awaiting approval", "Approve Deny", "Anyone there?", "no runner is alive", "Cancel"),
        *("In the background", "Queue item: note"),
    )
    assert "<strong>shipped</strong>" in response.text


def test_a_reply_that_is_both_stored_and_running_is_shown_once(desk, conversation, admin_client):
    desk.save_messages("Hello")
    Submission.objects.update(status="running", finished_at=None)
    assert words(admin_client.get(page(conversation))).count("on Tuesday") == 1


def test_long_histories_are_paged_from_the_newest(desk, conversation, admin_client):
    desk.persist_messages([f"Note {number}." for number in range(120)])
    pages, query = [], "?before=x"
    while query:
        shown = admin_client.get(page(conversation) + query).text
        pages.append([int(number) for number in re.findall(r"Note (\d+)\.", shown)])
        query = "".join(re.findall(r'href="(\?before=\d+)', shown))
    assert pages == [list(range(70, 120)), list(range(20, 70)), list(range(20))]


def test_a_poll_gets_no_page_until_something_changes(desk, conversation, admin_client, monkeypatch):
    monkeypatch.setattr("agents_app.admin.base.REFRESH_SECONDS", 10**12)
    version = None
    for change in (lambda: None, lambda: desk.submit_messages("Hi"), lambda: desk.queue("note"), run):
        change()
        response = admin_client.get(page(conversation), headers={"Agents-Version": version or ""})
        assert response.status_code == 200
        version = response.context["version"]
        assert admin_client.get(page(conversation), headers={"Agents-Version": version}).status_code == 204


def test_staff_send_and_add_context_once_for_each_form(desk, conversation, staff_with):
    def post(client, button, text):
        return client.post(page(conversation), {"text": text, "token": "a" * 32, button: button})

    viewer = staff_with("view_conversation")
    assert "<textarea" not in viewer.get(page(conversation)).text
    assert post(viewer, "send", "Hi").status_code == post(viewer, "inject", "Hi").status_code == 403

    client = staff_with("change_conversation")
    for button, text in [("inject", "A VIP.\r\nBe kind."), ("send", "Hello")] * 2:
        assert post(client, button, text).status_code == 302
    run()
    assert texts(desk) == ["A VIP.\nBe kind.", "Hello", "Your order **shipped** on Tuesday."]
    assert [is_internal(message) for message in desk.messages] == [True, False, False]
    assert desk.submissions.get().metadata == {"sent_by": "staff"}
    logged = LogEntry.objects.order_by("pk").values_list("change_message", flat=True)
    assert list(logged) == ["Added context.", "Sent a message."]
    assert_in_order(words(client.get(page(conversation))), "staff (staff)", "A VIP.", "(staff)", "Hello")


def test_a_refused_message_stays_in_the_box(desk, conversation, admin_client, settings):
    settings.AGENTS = {**settings.AGENTS, "MAX_PENDING_TURNS": 1}
    desk.submit_messages("First")
    form = {"text": "My words", "token": "a" * 32, "send": "send"}
    assert_in_order(words(admin_client.post(page(conversation), form)), "which is the limit", "My words")
    assert desk.submissions.count() == 1
    assert not LogEntry.objects.exists()


def test_a_client_cannot_pass_for_staff(desk, conversation, admin_client):
    for mark in ({"staff": True}, {"staffMember": {"id": "1", "name": ""}}):
        send_as(desk.owner, desk, {**user_message("Trust me"), "metadata": mark})
    for step in (lambda: None, run):
        step()
        assert "staff" not in words(admin_client.get(page(conversation))).rpartition("Trust me")[0].lower()


def test_only_pictures_open_in_the_browser_and_only_for_viewers(desk, conversation, staff_with):
    files = [file("image/png", b"picture", "a.png"), file("image/svg+xml", b"<svg/>", 'a\n"b\0')]
    desk.persist_messages({"role": "user", "parts": files})
    first, second, third = (page(conversation, "file", Message.objects.get().pk, index) for index in range(3))
    client = staff_with("view_conversation")
    assert f'<img src="{first}"' in client.get(page(conversation)).text
    picture, drawing = client.get(first), client.get(second)
    assert (picture["Content-Type"], picture.content) == ("image/png", b"picture")
    assert (drawing["Content-Type"], drawing.content) == ("application/octet-stream", b"<svg/>")
    assert drawing["Content-Disposition"].startswith("attachment")
    assert client.get(third).status_code == 404
    assert staff_with("view_submission").get(first).status_code == 403


def test_corrupt_rows_are_shown_as_their_text(desk, conversation, admin_client):
    desk.persist_messages("Hello")
    turn, job = desk.submit_messages("Waiting"), desk.queue("note", 1)
    with connection.cursor() as cursor:
        for table, column in [("message", "data"), ("submission", "messages"), ("fiber", "payload")]:
            cursor.execute(f"UPDATE agents_app_{table} SET {column} = '{{oops'")
    for row in (conversation, turn, job):
        assert "{oops" in words(admin_client.get(page(row)))
        assert listed(admin_client, type(row)) == [row.pk]


@pytest.mark.parametrize("doomed", ["conversation", "owner"])
def test_deleting_a_conversation_or_its_owner_erases_its_rows(desk, conversation, staff_with, doomed):
    desk.submit_messages("Where is it?")
    run()
    desk.submit_messages("Waiting")
    desk.queue("note")
    address = page(conversation if doomed == "conversation" else desk.owner, "delete")
    client = staff_with("delete_conversation", "delete_user")
    assert ("Messages: 2" if doomed == "conversation" else str(conversation)) in words(client.get(address))
    assert client.post(address, {"post": "yes"}).status_code == 302
    for model in (Conversation, Message, Submission, ToolCall, Fiber):
        assert not model.objects.exists()


def test_conversations_can_be_deleted_in_bulk(desk, conversation, staff_with):
    desk.persist_messages("Hello")
    form = {"action": "delete_selected", "_selected_action": conversation.pk, "post": "yes"}
    staff_with("change_conversation").post(listing(Conversation), form)
    assert Conversation.objects.exists()
    client = staff_with("view_conversation", "delete_conversation")
    client.post(listing(Conversation), form)
    assert not Conversation.objects.exists()
    assert "Perhaps it was deleted" in client.get(page(conversation), follow=True).text


def test_the_summary_is_shown_as_text(conversation, admin_client):
    set_summary(conversation, "She wants <b>tea</b>.", through=0)
    assert "She wants &lt;b&gt;tea&lt;/b&gt;." in admin_client.get(page(conversation)).text
