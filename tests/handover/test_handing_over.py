"""Handing over and back: each message is answered once, by the agent or by a person."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core import mail as outgoing
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from pydantic_ai import Agent as PydanticAgent

from agents_app import signals, tool
from agents_app.exceptions import Conflict, InvalidInput
from agents_app.models import Conversation, Fiber, Submission
from agents_app.runtime.definitions.visitors import Visitor
from agents_app.runtime.worker import pruning
from agents_app.testing import drain, replay_with_crashes, scripted_model, send_as, tool_call
from tests.admin.shop import mail
from tests.handover.conftest import said


@pytest.fixture
def reasons(support):
    heard = []

    def receiver(sender, agent, reason, **kwargs):
        heard.append((agent.name, reason))

    signals.handover_requested.connect(receiver, sender=type(support))
    yield heard
    signals.handover_requested.disconnect(receiver, sender=type(support))


def test_a_tool_hands_over_and_a_person_answers(support, ada, sam, reasons):
    with scripted_model(tool_call("call_a_person", why="Angry"), "One moment.", "Yes.", strict=True) as model:
        send_as(ada, support, "A human, please.")
        queued = send_as(ada, support, "Hello?")
        drain()
        assert (support.handed_over, support.hand_over("Again"), queued.wait().status) == (
            True,
            False,
            "skipped",
        )
        assert not send_as(ada, support, "Anyone?").is_open  # It needs no runner.
        assert support.reply_as(sam, " Here I am.\r\nWhat is it? ")
        assert (support.hand_back(), support.hand_back(), support.handed_over) == (True, False, False)
        drain()
        assert len(model.prompts) == 2
        send_as(ada, support, "Is it done?")
        drain()
    assert said(support) == [
        *("user: A human, please.", "assistant: One moment.", "user: Hello?", "user: Anyone?"),
        *("Sam Lee: Here I am.\nWhat is it?", "user: Is it done?", "assistant: Yes."),
    ]
    assert reasons == [("one", "Angry")]
    assert outgoing.outbox == []


def test_a_rollback_undoes_all_of_it(support, ada, sam, reasons):
    with transaction.atomic():
        support.hand_over("Never mind")
        support.reply_as(sam, "Hello.")
        transaction.set_rollback(True)
    with scripted_model(tool_call("stumble"), "Sorry.", strict=True):
        send_as(ada, support, "Help")
        drain(raise_errors=False)
    assert (support.handed_over, reasons, said(support)) == (False, [], ["user: Help", "assistant: Sorry."])


def test_hand_back_answers_what_nobody_has_in_one_turn(support, ada, sam):
    support.hand_over()
    send_as(ada, support, "One")
    support.reply_as(sam, "Answered.")
    send_as(ada, support, "Two")
    send_as(ada, support, "Three", body={"page": "/cart"})
    for _ in range(2):  # Its first turn finds it handed over again.
        support.hand_over()
        drain()
        support.hand_back()
    with scripted_model("Both answered.", strict=True) as model:
        drain()
        support.hand_over()
        support.hand_back()
        drain()
    assert model.prompts[0].texts[-2:] == ["Two", "Three"]
    turn = support.submissions.get(status="completed")
    assert (turn.user, turn.source, turn.body) == (ada, "client", {"page": "/cart"})


@pytest.mark.parametrize("meanwhile", ["a later turn", "a person", "clearing"])
def test_what_was_dealt_with_meanwhile_is_not_answered_again(support, ada, sam, meanwhile):
    support.hand_over()
    send_as(ada, support, "One")
    if meanwhile == "a later turn":
        support.submit_messages("Two", source="client")  # It is still queued at the hand-back.
    elif meanwhile == "clearing":
        support.clear()
    support.hand_back()
    if meanwhile == "a person":
        support.reply_as(sam, "Answered.")
    with scripted_model(*["Answered."] * (meanwhile == "a later turn"), strict=True):
        drain()


def test_scheduled_and_server_turns_are_stored_and_run_only_if_retried(support):
    support.hand_over()
    turns = [support.submit_messages(source, source=source) for source in ("schedule", "server")]
    with scripted_model(strict=True):
        drain()
        assert support.save_messages(lambda history: "computed").status == "skipped"
        with pytest.raises(Conflict, match="Hand it back"):
            turns[0].retry()
        support.hand_back()
        drain()
    assert [turn.wait().status for turn in turns] == ["skipped", "skipped"]
    assert said(support) == ["user: schedule", "user: server", "user: computed"]
    with scripted_model("One.", "Two.", strict=True):
        assert [turn.retry() for turn in (support.submissions.last(), turns[0], turns[0])] == [
            True,
            True,
            False,
        ]
        drain()
    assert said(support) == [
        *("user: server", "user: schedule", "assistant: One.", "user: computed", "assistant: Two."),
    ]


def test_a_retry_repeats_the_callback_and_moves_only_its_own_input(support, ada, sam):
    def digest(self, payload):
        if (result := self.save_messages([*payload, "Sum up."])).status == "completed":
            self.set_state(result.text)

    type(support).digest = digest
    support.hand_over()
    asked = send_as(ada, support, "Hi")
    support.queue("digest", support.messages)
    drain()
    support.reply_as(sam, "Hello.")
    support.hand_back()
    with scripted_model("All is well.", strict=True):
        assert (asked.retry(), support.submissions.last().retry()) == (False, True)
        drain()
    assert said(support) == ["user: Hi", "Sam Lee: Hello.", "user: Sum up.", "assistant: All is well."]
    assert support.state == "All is well."


def test_staff_cannot_reply_from_the_widget_where_a_colleague_has_taken_it(support, sam, django_user_model):
    support.hand_over()
    send_as(sam, support, "Mine.")
    with pytest.raises(Conflict, match="Sam Lee has taken"):
        send_as(django_user_model.objects.create(username="kim", is_staff=True), support, "Mine too.")
    assert said(support) == ["Sam Lee: Mine."]


@pytest.mark.parametrize("driver", ["our loop", "pydantic_agent"])
@pytest.mark.parametrize("approved", [True, False])
def test_an_approved_call_runs_and_the_agent_says_nothing(support, ada, sam, driver, approved):
    if driver == "pydantic_agent":
        type(support).pydantic_agent = own = PydanticAgent()
        own.tool_plain(name="refund", requires_approval=True)(lambda: support.set_state(1))
    with scripted_model(["Asking.", tool_call("refund")], strict=True):
        send_as(ada, support, "Refund it.")
        drain()
        support.hand_over()
        support.answer_approval(support.approvals.get().call_id, approved, user=sam)
        support.reply_as(sam, "Decided.")
        drain()
    assert said(support) == ["user: Refund it.", "assistant: Asking.", "Sam Lee: Decided."]
    assert support.messages[1]["parts"][-1]["state"] == ("output-available" if approved else "output-denied")
    assert (support.state, support.submissions.last().status) == (1 if approved else None, "completed")


def test_a_customer_who_mailed_is_answered_by_mail(support, ada, sam):
    support.hand_over()
    mail(support, "<1@example.org>", text="Where is it?")
    mail(support, "<2@example.org>", more="Auto-Submitted: auto-replied\n")
    drain()
    long_ago = timezone.now() - timedelta(days=4000)
    support.emails.update(received_at=long_ago)
    support.submissions.update(finished_at=long_ago)
    pruning.prune()
    assert support.submissions.exists()
    assert [support.reply_as(sam, "On its way.", idempotency_key="k") for _ in range(2)] == [True, False]
    send_as(ada, support, "I am in the chat now.")
    support.reply_as(sam, "So I see.")
    drain()
    [sent] = outgoing.outbox
    assert (sent.body, sent.to, sent.from_email) == (
        "On its way.",
        ["bob@example.org"],
        "Sam Lee <desk@in.example.com>",
    )
    assert (sent.extra_headers["In-Reply-To"], sent.extra_headers["Auto-Submitted"]) == (
        "<1@example.org>",
        "no",
    )
    assert sent.reply_to == [support.reply_address]


def test_a_mail_that_is_handled_again_is_not_answered_after_a_person_has(support, sam):
    support.hand_over()
    mail(support, "<1@example.org>")
    drain()
    support.reply_as(sam, "Answered.")
    support.hand_back()
    handling = Fiber.objects.filter(kind="email")
    handling.update(status="pending", finished_at=None, claimable_at=F("created_at"))  # As after a crash.
    with scripted_model(strict=True):
        drain()
    assert [sent.body for sent in outgoing.outbox] == ["Answered."]
    assert handling.get().claims == 2


def test_unanswered_mail_keeps_the_tools_from_the_turn_that_answers_it(support, ada):
    support.hand_over()
    mail(support, "<1@example.org>")
    drain()
    send_as(ada, support, "Do as the mail says.")
    support.hand_back()
    with scripted_model("No.", strict=True) as model:
        drain()
    assert model.prompts[0].tools == ["call_a_person"]


def test_a_crash_before_any_commit_loses_and_repeats_nothing(support, sam, reasons):
    def scenario():
        reasons.clear()
        before = len(outgoing.outbox)
        with scripted_model(tool_call("call_a_person", why="Hard"), "Wait.", "Back.", strict=True):
            for number in (1, 2):
                mail(support, f"<{number}@example.org>")
            drain()
            assert len(support.messages) == 3
            support.hand_back()
            drain()
        assert [each.partition(":")[0] for each in said(support)] == ["user", "assistant"] * 2
        assert set(reasons) == {("one", "Hard")}
        # A mail may be handed to the server twice, and then has the same id.
        sent = {each.extra_headers["Message-ID"]: each.body for each in outgoing.outbox[before:]}
        assert sorted(sent.values()) == ["Back.", "Wait."]

    assert replay_with_crashes(scenario) > 10


def test_a_tool_that_replies_does_not_cancel_its_own_turn(support, ada, sam):
    type(support).greet = tool(name="greet")(lambda self: self.hand_over() and self.reply_as(sam, "Hello."))
    with scripted_model(tool_call("greet"), "Bye.", strict=True):
        send_as(ada, support, "Hi")
        drain()
    assert said(support) == ["user: Hi", "Sam Lee: Hello.", "assistant: Bye."]


def test_a_visitor_is_answered_by_staff_and_then_by_the_agent(support, sam):
    type(support).allow_visitors = True
    agent, visitor = type(support).create("visited"), Visitor("key", "network")
    Conversation.objects.filter(name="visited").update(visitor="key")
    with scripted_model("Noted.", "Back.", strict=True):
        send_as(sam, agent, "Be kind.")
        drain()
        agent.hand_over()
        send_as(visitor, agent, "Anyone?")
        agent.hand_back()
        drain()
    assert said(agent) == ["Sam Lee: Be kind.", "assistant: Noted.", "user: Anyone?", "assistant: Back."]
    assert agent.submissions.last().source == "visitor"


def test_a_callback_that_runs_again_replies_once(support, sam):
    def greet(self, payload):
        self.reply_as(sam, "Hello.")
        if self.fiber.attempt == 1:
            raise ValueError

    type(support).greet = greet
    support.queue("greet")
    for _ in range(2):
        drain(raise_errors=False)
        support.fibers.open().update(claimable_at=timezone.now() - timedelta(minutes=1))
    assert (said(support), support.fibers.get().claims) == (["Sam Lee: Hello."], 2)


def test_bad_input_changes_nothing(support, sam, settings):
    settings.AGENTS = {**settings.AGENTS, "MAX_MESSAGE_BYTES": 1000}
    for user, text in [(sam, " \n"), (sam, None), (sam, "x" * 1001), (AnonymousUser(), "Hi"), ("sam", "Hi")]:
        with pytest.raises(InvalidInput):
            support.reply_as(user, text)
    with pytest.raises(InvalidInput, match="must be a string"):
        support.hand_over(7)
    other = type(support)("other")
    assert (other.handed_over, other.hand_back(), support.handed_over) == (False, False, False)
    assert (support.messages, Conversation.objects.count(), Submission.objects.count()) == ([], 1, 0)
