import re
from datetime import timedelta

import pytest
from chat_sdk.shared.mock_adapter import create_mock_adapter, create_test_message
from django.utils import timezone

from agents_app import Budget, tool, user_message
from agents_app.exceptions import InvalidInput
from agents_app.models import Fiber, Submission
from agents_app.wire.messages import text_of
from chat_state import MessengerAgent
from tests.messengers import adapters
from tests.messengers.agents import Mynah
from tests.messengers.conftest import settle
from tests.messengers.standins import slack as slacks
from tests.messengers.standins.server import Refused
from tests.messengers.standins.telegram import GROUP, TOPIC, refusal
from tests.support.processes import until
from tests.support.runner import on_runner_loop

pytestmark = pytest.mark.usefixtures("send", "serving")

LINES = "A line of the reply.\n" * 20  # More than Slack's client gathers before it sends.


def thread(thread_id="telegram:7", bot=Mynah):
    return bot("default").for_thread(thread_id)


def words(count):
    return " ".join(f"w{number}.😀" for number in range(count))


def test_a_reply_grows_in_one_message_while_its_turn_runs(send, telegram, slack):
    root = slack.ts()
    send(telegram.message("one| two"))
    send(slack.message("one| two"))
    send(slack.message(f"<@UBOT> {LINES}|The end.", channel="C1", ts=root))
    until(lambda: telegram.texts() == slack.texts() == ["re: one"] and slack.texts("C1"))
    for thread_id in ("telegram:7", "slack:D1:", f"slack:C1:{root}"):
        thread(thread_id).set_state("go on")
    settle()
    assert telegram.texts() == slack.texts() == ["re: one two"]
    [streamed] = [message for message in slack.messages.values() if message["channel"] == "C1"]
    assert streamed["text"] == text_of(thread(f"slack:C1:{root}").messages[-1])
    assert (streamed["thread_ts"], streamed["streaming"]) == (root, False)
    assert slack.called("chat.startStream")[0]["recipient_user_id"] == "UANN"


def test_a_turn_that_the_server_starts_is_posted_without_its_prompt(telegram):
    received = []

    class Reminding(Mynah):
        def on_chat_message(self, turn):
            yield {"type": "reasoning-start", "id": "r"}
            yield {"type": "reasoning-delta", "id": "r", "delta": "private thoughts"}
            yield "And more." if turn.continuation else "Time for tea."

        def on_chat_response(self, result):
            received.append(result.status)

        def remind(self, payload):
            self.save_messages(lambda messages: [*messages, user_message("Remind them.", internal=True)])
            self.continue_last_turn()

    thread(f"telegram:{GROUP}:{TOPIC}", Reminding).schedule(0, "remind")
    Reminding("default").save_messages("The bot's own conversation is no thread.")
    until(lambda: len(received) == 3)
    settle()
    assert telegram.texts(GROUP) == ["Time for tea.", "And more."]
    assert [message["message_thread_id"] for message in telegram.messages.values()] == [TOPIC, TOPIC]


def test_the_reply_after_an_approval_is_posted(send, telegram, admin_user):
    class Asking(MessengerAgent):
        def get_adapters(self):
            return [adapters.for_telegram()]

        @tool(needs_approval="auth.change_user", allow_untrusted=True)
        def refund(self) -> str:
            """Refund."""
            return "refunded"

    send(telegram.message("Refund me."), "asking")
    settle()
    assert telegram.texts() == []
    conversation = thread(bot=Asking)
    conversation.answer_approval(conversation.approvals.get().call_id, True, user=admin_user)
    settle()
    assert ["refunded" in text for text in telegram.texts()] == [True]


def test_a_failed_turn_ends_in_an_apology_and_a_retry_is_posted_whole(send, telegram, monkeypatch):
    send(telegram.message("one|fail"))
    until(telegram.texts)
    thread().set_state("go on")
    settle()
    assert telegram.texts() == [f"re: one\n\n{Mynah.apology}"]
    assert "secret" not in str(telegram.calls)
    monkeypatch.setattr(Mynah, "on_chat_message", lambda self, turn: "two")
    Submission.objects.get().retry()
    settle()
    assert telegram.texts()[1:] == ["re: one\n\ntwo"]


def test_a_turn_over_budget_says_so(telegram):
    class Thrifty(MessengerAgent):
        budget = Budget(tokens=1)

        def get_adapters(self):
            return [adapters.for_telegram()]

    for text in ("one", "two"):
        thread(bot=Thrifty).submit_messages(text)
    settle()
    assert telegram.texts()[1:] == ["The budget for replies has been used up."]


def test_a_cancelled_turn_keeps_what_it_had_said_and_an_empty_one_posts_nothing(send, telegram, monkeypatch):
    send(telegram.message("one| two"))
    until(telegram.texts)
    thread().cancel_submission(Submission.objects.get().submission_id)
    monkeypatch.setattr(Mynah, "on_chat_message", lambda self, turn: " \n")
    send(telegram.message("three"))
    settle()
    assert telegram.texts() == ["re: one"]
    assert {fiber.status for fiber in Fiber.objects.all()} == {"completed"}


@pytest.mark.parametrize("server", ["rich", "plain", "stricter than documented"])
def test_a_long_reply_to_telegram_is_split_and_never_cut(telegram, server):
    telegram.has_rich_messages = server != "plain"
    telegram.rich_limit = 1500 if server.startswith("stricter") else telegram.rich_limit
    turn = thread().submit_messages(words(1100))
    settle()
    assert " ".join(telegram.texts()) == f"re: {words(1100)}"
    turn.refresh_from_db()
    assert turn.attempts == 1


def test_a_long_reply_to_slack_is_streamed_in_several_messages(send, slack):
    root = slack.ts()
    send(slack.message(f"<@UBOT> {LINES * 35}|{LINES * 25}", channel="C1", ts=root))
    until(lambda: len(slack.texts("C1")) == 2)
    thread(f"slack:C1:{root}").set_state("go on")
    settle()
    assert "".join(slack.texts("C1")) == text_of(thread(f"slack:C1:{root}").messages[-1])
    assert not any(message["streaming"] for message in slack.messages.values())


def test_a_slack_stream_that_breaks_is_followed_by_the_whole_message(send, slack):
    root = slack.ts()
    slack.faults["chat.appendStream"].append(slacks.refusal("message_not_in_streaming_state"))
    send(slack.message(f"<@UBOT> {LINES}|{LINES * 2}The end.", channel="C1", ts=root))
    until(lambda: slack.texts("C1"))
    thread(f"slack:C1:{root}").set_state("go on")
    settle()
    assert slack.texts("C1")[1:] == [text_of(thread(f"slack:C1:{root}").messages[-1])]


def test_the_model_cannot_ping_a_whole_channel(slack):
    conversation = thread("slack:D1:1.0")
    conversation.submit_messages(f"{LINES}<!chan|nel> <!here> @every|one <!subteam^S1> <!DOCTYPE html>")
    until(slack.texts)
    conversation.set_state("go on")
    settle()
    [text] = slack.texts()
    assert not re.search("<!(channel|here|subteam)|@everyone", text)
    assert text.endswith("<\u200b!channel> <\u200b!here> @\u200beveryone <\u200b!subteam^S1> <!DOCTYPE html>")


def test_a_platform_that_fails_gets_the_replies_later_in_order_with_no_second_turn(telegram, slack):
    busy = refusal(429, "Too Many Requests", retry_after=0.05)
    telegram.faults["sendRichMessage"] += [refusal(502, "Bad Gateway"), busy, refusal(401, "Unauthorized")]
    slack.faults["chat.postMessage"] += [
        slacks.refusal("internal_error"),
        Refused(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 1}),
    ]
    for conversation in (thread(), thread("slack:D1:")):
        conversation.submit_messages("one")
        conversation.submit_messages("two")
    settle()
    assert telegram.texts() == slack.texts() == ["re: one", "re: two"]
    assert [turn.attempts for turn in Submission.objects.all()] == [1, 1, 1, 1]
    assert [fiber.failures for fiber in thread().fibers] == [2, 0]


def test_a_reply_that_can_never_be_posted_is_kept_and_holds_up_no_other(telegram, slack):
    telegram.banned["re: one"] = refusal(403, "Forbidden: bot was blocked by the user")
    slack.banned["re: one"] = slacks.refusal("is_archived")
    for conversation in (thread(), thread("slack:D1:"), thread("discord:1:2")):
        conversation.submit_messages("one")
        conversation.submit_messages("two")
    settle()
    assert telegram.texts() == slack.texts() == ["re: two"]
    assert "no adapter" in thread("discord:1:2").fibers.first().error
    telegram.banned.clear()
    assert thread().fibers.get(status="error", failures=1).resume()
    settle()
    assert telegram.texts() == ["re: two", "re: one"]


def test_the_model_cannot_notify_one_person(send, telegram, slack):
    send(slack.message("hello", user="UBOB", channel="D2"))  # Now the adapter knows whom @Bob means.
    for thread_id in ("telegram:7", "slack:D1:"):
        thread(thread_id).submit_messages("`@property` @Bob <@UBOB> [Bob](tg://user?id=8)")
    settle()
    expected = "re: `@property` @\u200bBob <\u200b@\u200bUBOB> [Bob](tg\u200b://user?id=8)"
    assert telegram.texts() == slack.texts() == [expected]


def test_a_long_retry_after_is_waited_out_without_holding_a_slot(telegram, slack):
    telegram.faults["sendRichMessage"].append(refusal(429, "Too Many Requests", retry_after=900))
    slack.faults["chat.postMessage"].append(
        Refused(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 900})
    )
    for thread_id in ("telegram:7", "slack:D1:"):
        thread(thread_id).submit_messages("one")
    later = Fiber.objects.filter(status="pending", claimable_at__gt=timezone.now() + timedelta(seconds=890))
    until(lambda: later.count() == 2, "both deliveries to be put off", timeout=10)
    assert telegram.texts() == slack.texts() == []


def test_slack_is_asked_again_only_if_that_can_help(slack, settings):
    settings.AGENTS = {**settings.AGENTS, "DELIVERY_ATTEMPTS": 2}
    final = ["channel_not_found", "messages_tab_disabled", "restricted_action_read_only_channel"]
    final += ["account_inactive", "missing_scope", "an_error_of_next_year"]
    expected = {**dict.fromkeys(final, 1), "service_unavailable": 2, "invalid_auth": 2}
    for number, error in enumerate(expected):
        slack.banned[f"'D{number}'"] = slacks.refusal(error)
        thread(f"slack:D{number}:").submit_messages("hello")
    settle()
    assert {e: thread(f"slack:D{n}:").fibers.get().failures for n, e in enumerate(expected)} == expected


@pytest.mark.parametrize("learnt_from", ["a refusal", "the old chat", "the new chat"])
def test_a_group_that_becomes_a_supergroup_keeps_its_conversation(send, telegram, learnt_from):
    send(telegram.message("@mynah_bot one| two", chat=-5))
    until(lambda: telegram.texts(-5))
    telegram.upgraded[-5] = GROUP
    if learnt_from == "the old chat":
        send(telegram.message("", chat=-5, migrate_to_chat_id=GROUP))
    elif learnt_from == "the new chat":
        send(telegram.message("", chat=GROUP, migrate_from_chat_id=-5))
    if learnt_from != "a refusal":
        assert thread(f"telegram:{GROUP}").name == thread("telegram:-5").name
    thread("telegram:-5").set_state("go on")
    settle()
    send(telegram.message("@mynah_bot three", chat=GROUP))
    settle()
    assert [text.partition("_bot ")[2] for text in telegram.texts(GROUP)] == ["one two", "three"]
    assert len(thread("telegram:-5").messages) == 4
    assert not Fiber.objects.filter(failures__gt=0).exists()


def test_a_draft_that_is_refused_does_not_cost_the_reply(telegram):
    telegram.faults["sendRichMessage"].append(refusal(400, "Bad Request: text must be non-empty"))
    thread().submit_messages("one| two")
    until(lambda: telegram.called("sendRichMessage"))
    thread().set_state("go on")
    settle()
    assert telegram.texts() == ["re: one two"]


def test_a_reply_that_nests_too_deep_for_the_sdk_is_posted_in_parts(telegram, settings):
    settings.AGENTS = {**settings.AGENTS, "DELIVERY_ATTEMPTS": 1}
    thread().submit_messages("\n\n" + "1. " * 160 + "deep")
    settle()
    assert " ".join(telegram.texts()).split() == ["re:", *["1."] * 160, "deep"]


def test_a_reply_whose_draft_was_deleted_is_posted_again(telegram):
    thread().submit_messages("one| two")
    until(telegram.texts)
    telegram.messages.clear()
    thread().set_state("go on")
    settle()
    assert telegram.texts() == ["re: one two"]


def test_any_other_adapter_gets_whole_replies_whatever_its_thread_ids():
    adapter = create_mock_adapter("teams")

    class Elsewhere(Mynah):
        def get_adapters(self):
            return [adapter]

    async def receive(thread_id):
        message = create_test_message("1", "one| two", thread_id=thread_id, is_mention=True)
        await (await Elsewhere("default").aget_chat()).handle_incoming_message(adapter, thread_id, message)

    thread_ids = ["teams:a/b c%:1", f"teams:{'long' * 200}:1"]
    for thread_id in thread_ids:
        thread(thread_id, Elsewhere).set_state("go on")
        on_runner_loop(lambda thread_id=thread_id: receive(thread_id))
        settle()
    assert [(to, text.markdown[-7:]) for to, text in adapter._post_calls] == [
        (to, "one two") for to in thread_ids
    ]
    assert adapter._edit_calls == []


def test_only_a_bots_own_threads_are_posted_to(telegram):
    with pytest.raises(InvalidInput, match="starts with its platform"):
        Mynah("default").for_thread("7")
    assert thread().for_thread("telegram:8").name == thread("telegram:8").name  # From one of its tools, say.
    impostor = Mynah("thread:telegram:7@0")
    impostor.submit_messages("hello")
    settle()
    assert "belongs to no bot" in impostor.fibers.get().error
    assert telegram.texts() == []


def test_a_persons_reply_is_posted_once_and_the_bot_catches_up(send, telegram, django_user_model):
    sam = django_user_model.objects.create(username="sam", first_name="Sam")
    thread().hand_over()
    send(telegram.message("Anyone?"))
    settle()
    for _ in range(2):
        thread().reply_as(sam, "Yes.", idempotency_key="once")
    send(telegram.message("More"))
    settle()
    thread().hand_back()
    settle()
    assert telegram.texts() == ["Sam:\n\nYes.", "re: More"]
