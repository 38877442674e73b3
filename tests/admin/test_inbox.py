"""The inbox: conversations that wait for a person."""

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.core import mail as outgoing
from django.test import Client

from agents_app.models import Conversation, Handover, Message
from tests.admin.shop import Desk, assert_in_order, file, listed, listing, mail, page, run, words
from tests.support.runner import texts


def reply(client, row, text, button="reply"):
    return client.post(page(row), {"text": text, "token": "a" * 32, button: "send"}, follow=True)


def press(client, row, action):
    return client.post(page(row, "do", action), {"next": page(row)}, follow=True)


def test_its_own_permission_is_enough_and_opens_nothing_else(desk, staff_with):
    idle = Handover(pk=Conversation.objects.get(name=Desk.create("idle").name).pk)
    later = Desk.create("later")
    desk.persist_messages({"role": "user", "parts": [file("image/png", b"picture", "a.png")]})
    desk.hand_over("A broken kettle")
    later.hand_over("A second reason")
    mail(desk, "<1@example.org>", text="It leaks.")
    run()
    row = Handover.objects.get(name=desk.name)

    viewer = staff_with("view_handover")
    assert_in_order(words(viewer.get(listing(Handover))), "ada", "A broken kettle", "new message", "A second")
    assert_in_order(words(viewer.get(page(row))), "A broken kettle", "It leaks.", "mailed to bob@example.org")
    assert {reply(viewer, row, "Hi").status_code, press(viewer, row, "take").status_code} == {403}

    client = staff_with("change_handover")
    picture = page(row, "file", Message.objects.earliest("pk").pk, 0)
    assert f'src="{picture}"' in client.get(page(row)).text
    assert client.get(picture).content == b"picture"
    for button in ("reply", "inject"):  # The second is the same form again, and it can add no context.
        assert_in_order(
            words(reply(client, row, "A new one is coming.", button)), "taken by staff", "(staff)"
        )
    assert listed(client, Handover, taken="me", agent=desk.slug) == [row.pk]
    assert "no longer in the inbox" in client.get(page(idle), follow=True).text
    assert [str(each) for each in press(client, row, "hand_back").context["messages"]] == [
        "Handed back: 1 hand-over."
    ]
    run()
    assert [sent.body for sent in outgoing.outbox] == texts(desk)[2:] == ["A new one is coming."]
    assert "Your reply was not sent: Too late." in reply(client, row, "Too late.").text
    assert client.get(page(row), headers={"Agents-Version": "1"}).status_code == 205
    assert client.get(picture).status_code == 404
    desk.delete()
    assert list(LogEntry.objects.values_list("object_repr", flat=True)) == ["admin-desk/(erased)"] * 2


def test_a_colleague_is_told_who_has_it_and_must_take_it_over(desk, staff_with, django_user_model):
    desk.hand_over()
    row, first, second = Handover.objects.get(), staff_with("change_handover"), Client()
    kim = django_user_model.objects.create(username="kim", first_name="Kim", is_staff=True)
    kim.user_permissions.add(Permission.objects.get(codename="change_handover"))
    second.force_login(kim)
    press(second, row, "take")
    for action in ("take", "hand_back"):
        assert "Kim has taken this conversation." in press(first, row, action).text
    assert_in_order(words(reply(first, row, "My draft")), "Take over", "Kim has taken this", "My draft")
    assert (desk.messages, Handover.objects.get().taken_by) == ([], kim)
    press(first, row, "take_over")
    assert "Not yours" in press(second, row, "release").text
    press(first, row, "release")
    assert listed(first, Handover, taken="nobody") == [row.pk]


def test_staff_step_in_from_a_conversations_page(desk, staff_with):
    row, client = Conversation.objects.get(), staff_with("change_conversation")
    assert "Reply to the customer" in press(client, row, "hand_over").text
    assert_in_order(words(reply(client, row, "For the agent", "send")), "been handed over", "For the agent")
    reply(client, row, "Hello.")
    press(client, row, "hand_back")
    assert_in_order(words(reply(client, row, "For Ada")), "been handed back", "For Ada")
    assert (texts(desk), desk.submissions.count()) == (["Hello."], 0)


def test_a_turn_that_the_hand_over_stopped_is_shown_and_can_be_retried(desk, admin_client):
    desk.hand_over()
    turn, row = desk.submit_messages("It has shipped."), Conversation.objects.get()
    run()
    assert_in_order(words(admin_client.get(page(row))), "It has shipped.", "To run it, press Retry")
    assert words(admin_client.get(page(row))).count("It has shipped.") == 1
    assert "Hand it back" in press(admin_client, turn, "retry").text
    desk.hand_back()
    assert page(turn, "do", "retry") in admin_client.get(page(row)).text
    assert "Retried" in press(admin_client, turn, "retry").text
