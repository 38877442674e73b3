"""Approvals that are asked and answered in a thread, with buttons."""

import json
from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission, User
from django.core.exceptions import PermissionDenied
from django.db import DatabaseError
from django.utils import timezone

from agents_app import tool
from agents_app.models import Fiber, ToolCall
from agents_app.runtime.tools import pending_calls
from agents_app.testing import scripted_model, tool_call
from chat_state import MessengerAgent
from chat_state.bridge import chats
from tests.messengers import adapters
from tests.messengers.conftest import settle
from tests.messengers.standins import slack as slacks
from tests.messengers.standins.telegram import ANN, BOB, GROUP
from tests.support.processes import until
from tests.support.runner import on_runner_loop

pytestmark = pytest.mark.usefixtures("serving")

CARD = '_Approval needed_\n\n```\nrefund {\n  "why": "broken"\n}\n```'
NOT_ENTITLED, CLOSED = "You may not answer this request.", "This request is no longer open."
STRANGER = {**BOB, "id": 9}
refunds = []


class Refunder(MessengerAgent):
    burst_seconds = 0

    def get_adapters(self):
        return [adapters.for_telegram(), adapters.for_slack()]

    def get_messenger_user(self, platform, user_id):
        return User.objects.filter(last_name__contains=f"({platform}:{user_id})").first()

    @tool(needs_approval="auth.change_user", allow_untrusted=True)
    def refund(self, why: str) -> str:
        """Refund."""
        refunds.append(why)
        return "refunded"

    @tool(needs_approval="auth.change_user", allow_untrusted=True, allow_self_approval=False)
    def pay_expenses(self) -> str:
        """Pay the sender's expenses."""
        return "paid"

    @tool(needs_approval=True, allow_untrusted=True)
    def close_account(self) -> str:
        """Close the account."""
        return "closed"


@pytest.fixture
def bob(send):
    """Bob may approve a refund. Ann has an account, and may not."""
    refunds.clear()
    User.objects.create(username="ann", last_name="(telegram:7) (slack:UANN)")
    bob = User.objects.create(username="bob", last_name="(telegram:8) (slack:UBOB)")
    bob.user_permissions.add(Permission.objects.get(codename="change_user"))
    return bob


@pytest.fixture
def ask(send, telegram):
    def ask(request=None, name="refund", bot="refunder", **arguments):
        with scripted_model(["Let me ask.", tool_call(name, **arguments)]):
            send(request or telegram.message("@mynah_bot Refund me.", chat=GROUP), bot)
            settle()
        return telegram.buttons()

    return ask


@pytest.fixture
def press(send, telegram):
    """Returns what the person is told."""

    def press(button, sender):
        request = telegram.click(button[0], sender=sender, message=button[1])
        with scripted_model("Done."):
            send(request, "refunder")
            settle()
        return until(lambda: telegram.toasts.get(json.loads(request[1])["callback_query"]["id"]))

    return press


def thread():
    return Refunder("default").for_thread(f"telegram:{GROUP}")


def restart():
    async def forget():
        while chats._chats:
            await chats._chats.popitem()[1].chat.shutdown()

    on_runner_loop(forget)


def test_on_telegram_only_someone_with_the_permission_approves_and_only_once(telegram, bob, ask, press):
    buttons = ask(why="broken")
    assert telegram.texts(GROUP) == ["Let me ask.", CARD]
    restart()
    assert [press(buttons[label], who) for label in buttons for who in (STRANGER, ANN)] == [NOT_ENTITLED] * 4
    User.objects.filter(pk=bob.pk).update(is_active=False)
    assert (press(buttons["Approve"], BOB), refunds) == (NOT_ENTITLED, [])
    User.objects.update(is_active=True)
    assert [press(buttons[label], BOB) for label in ("Approve", "Approve", "Deny")] == [
        "Approved.",
        CLOSED,
        CLOSED,
    ]
    assert (refunds, ToolCall.objects.get().answered_by) == (["broken"], bob)
    assert telegram.texts(GROUP) == ["Let me ask.", CARD.replace("Approval needed", "Approved."), "Done."]
    assert telegram.buttons() == {}
    assert {fiber.status for fiber in Fiber.objects.all()} == {"completed"}


def test_on_slack_a_refusal_is_private_and_a_denial_closes_the_card(send, slack, bob, ask):
    ask(slack.message("<@UBOT> Refund me.", channel="C1"), why="broken")
    deny = slack.buttons()["Deny"]
    with scripted_model("Sorry."):
        for number, user in enumerate(("UANN", "UBOB"), 1):
            send(slacks.interaction(**deny, user={"id": user}), "refunder")
            until(lambda number=number: len(slack.called("chat.postEphemeral")) == number)
        settle()
    told = [(call["user"], call["text"]) for call in slack.called("chat.postEphemeral")]
    assert told == [("UANN", NOT_ENTITLED), ("UBOB", "Denied.")]
    assert [text.split("\n")[0] for text in slack.texts("C1")] == ["Let me ask.", "*Denied.*", "Sorry."]
    assert (refunds, slack.buttons()) == ([], {})


def test_without_a_permission_authorize_decides(bob, ask, press, monkeypatch):
    approve = ask(name="close_account")["Approve"]
    assert press(approve, BOB) == "You may not approve here."
    monkeypatch.setattr(Refunder, "authorize", lambda self, user, action: (user, action) == (bob, "approve"))
    assert press(approve, BOB) == "Approved."


def test_who_asked_in_the_thread_cannot_approve_if_the_tool_forbids_it(send, telegram, bob, ask, press):
    ann = User.objects.get(username="ann")
    ann.user_permissions.set(bob.user_permissions.all())
    approve = ask(name="pay_expenses")["Approve"]
    with scripted_model("Thanks."):
        send(telegram.message("@mynah_bot I will look.", chat=GROUP, sender=BOB), "refunder")
        settle()
    assert "your own request" in press(approve, ANN)
    with pytest.raises(PermissionDenied, match="your own request"):
        thread().answer_approval(ToolCall.objects.get().call_id, True, user=ann)
    assert press(approve, BOB) == "Approved."


def test_a_bot_without_the_hook_posts_no_card_even_if_a_tool_has_its_name(send, telegram, ask):
    class Unaware(Refunder):
        get_messenger_user = MessengerAgent.get_messenger_user

    class Namesake(Refunder):
        @tool
        def get_messenger_user(self, platform: str, user_id: str):
            """Look someone up."""
            refunds.append("called")

    refunds.clear()
    for bot in ("unaware", "namesake"):
        assert ask(bot=bot, why="broken") == {}
        data = f'chat:{{"a":"agents:approve","v":"{ToolCall.objects.latest("pk").pk}"}}'
        send(telegram.click(data, message=telegram.messages[max(telegram.messages)]), bot)
    until(lambda: list(telegram.toasts.values()) == [NOT_ENTITLED] * 2)
    assert (ToolCall.objects.approvals().count(), refunds) == (2, [])


def test_a_button_answers_only_a_call_of_its_own_thread(telegram, bob, ask, press):
    data, card = ask(why="broken")["Approve"]
    _, other_card = ask(telegram.message("Refund me."), why="late")["Approve"]
    elsewhere = {**card, "chat": {"id": 99, "type": "private"}}
    for button in ((data, other_card), (data, elsewhere), ('chat:{"a":"agents:approve","v":"x"}', card)):
        assert press(button, BOB) == CLOSED
    assert ToolCall.objects.approvals().count() == 2


def test_a_card_is_closed_when_the_site_answers_or_nobody_does(telegram, bob, ask, press, monkeypatch):
    ask(why="broken")
    with scripted_model("Done."):
        thread().answer_approval(ToolCall.objects.get().call_id, True, user=bob)
        settle()
    assert (telegram.texts(GROUP)[1].split("\n")[0], telegram.buttons()) == ("_Approved._", {})

    approve = ask(why="late")["Approve"]
    with monkeypatch.context() as before_the_sweep:
        before_the_sweep.setattr(pending_calls, "expire", lambda pk: None)
        ToolCall.objects.approvals().update(expires_at=timezone.now() - timedelta(seconds=1))
        assert press(approve, BOB) == CLOSED
    with scripted_model("Sorry."):
        until(lambda: not telegram.buttons())
        settle()
    assert telegram.messages[approve[1]["message_id"]]["text"].startswith("_Nobody answered in time._")
    assert refunds == ["broken"]


def test_a_click_that_could_not_be_stored_counts_when_it_comes_again(send, telegram, bob, ask, monkeypatch):
    def fail(*arguments, **options):
        raise DatabaseError("The disk is full.")

    data, card = ask(why="broken")["Approve"]
    click = telegram.click(data, sender=BOB, message=card)
    with monkeypatch.context() as broken:
        broken.setattr(pending_calls, "answer_approval", fail)
        send(click, "refunder", expect=503)
    with scripted_model("Done."):
        send(click, "refunder")
        settle()
    assert refunds == ["broken"]


def test_a_card_shows_the_whole_call_as_text_or_cannot_approve_it(telegram, slack, bob, ask, press):
    why = "``` <@UBOB> <https://a.example|b> &lt; **é** \u202e ann@x.example"
    ask(slack.message("Refund me."), why=why)
    [section] = [
        block for block in slack.called("chat.postMessage")[-1]["blocks"] if block["type"] == "section"
    ]
    shown = section["text"]["text"].removeprefix("```\nrefund ").removesuffix("\n```")
    assert not set(shown) & set("`<&\u202e")
    assert json.loads(shown.replace("\u200b", "")) == {"why": why}

    buttons = ask(why="x" * 2000)
    assert list(buttons) == ["Deny"]
    data, card = buttons["Deny"]
    assert "only be approved on the site" in press((data.replace("deny", "approve"), card), BOB)
    assert refunds == []


def test_a_worker_that_lacks_the_callback_holds_up_no_reply_and_the_card_follows(
    send, telegram, bob, monkeypatch, settings
):
    # With no time allowed for a deploy, a runner fails the fiber as 0.1.0 does.
    settings.AGENTS = {**settings.AGENTS, "DEPLOY_SECONDS": 0, "DELIVERY_ATTEMPTS": 10_000}
    with monkeypatch.context() as old, scripted_model(tool_call("refund", why="broken"), "Soon."):
        old.delattr(MessengerAgent, "_show_approval")
        send(telegram.message("Refund me."), "refunder")
        until(Fiber.objects.filter(error__contains="_show_approval", failures__gt=0).exists)
        send(telegram.message("When?"), "refunder")
        until(lambda: telegram.texts() == ["Soon."])
    settle()
    assert telegram.texts() == ["Soon.", CARD]
