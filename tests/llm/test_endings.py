"""A response that is no answer is asked for again, or fails its turn and no later one."""

import pytest

from agents_app import Agent, TurnResult
from agents_app.mail.receiving import receive
from agents_app.models import Fiber, Submission, ToolCall
from agents_app.runtime.fibers import fiber_attempt
from agents_app.testing import drain, scripted_model, tool_call
from tests.llm.clerk import Clerk, message
from tests.llm.standins.script import Call, Failure, Filtered, OutOfTokens, Text, Thought
from tests.mail.samples import mail

FLAGGED = Failure(400, "Your prompt was flagged as potentially violating our usage policy.", "invalid_prompt")
one_api = pytest.mark.parametrize("provider", ["anthropic"])


def ending(result):
    return result.status, result.finish_reason, result.text.strip()


def test_a_response_without_an_answer_is_asked_for_once_more(clerk, standin):
    for nothing in ([], [Text(" \n")], [Thought("Hmm")]):
        standin.script(nothing)
        assert ending(clerk.save_messages("Hello")) == ("completed", "stop", "Fine.")
        assert "not answered" in standin.last
        standin.script(nothing, nothing)
        result = clerk.save_messages("Hello")
        assert ending(result) == ("error", "stop", "")
        assert "gave no answer" in result.error
    assert len(standin.requests) == 12


@one_api
@pytest.mark.parametrize(("source", "status"), [("server", "completed"), ("email", "error")])
def test_calls_may_be_the_whole_reply_unless_only_text_is_delivered(clerk, standin, source, status):
    standin.script([Call("look_up")], [], [])
    assert ending(clerk.save_messages("File it", source=source)) == (status, "stop", "")
    standin.script([Call("look_up")], [])
    assert clerk.save_messages("Where is it?", source=source).text == "Fine."


@one_api
def test_a_continuation_may_have_nothing_to_add(clerk, standin):
    standin.script([Text("All of it.")], [])
    clerk.save_messages("Hello")
    result = clerk.continue_last_turn()
    assert (result.status, result.text, len(standin.requests)) == ("completed", "All of it.", 2)


def test_a_reply_that_reaches_the_token_limit_fails_and_keeps_its_text(clerk, standin):
    for start, text in [(Text("One, "), "One,"), (Thought("Hmm"), ""), (Call("look_up", '{"or'), "")]:
        standin.script([start, OutOfTokens()])
        result = clerk.save_messages("Count")
        assert ending(result) == ("error", "length", text)
        assert "token limit" in result.error
    assert len(standin.requests) == 3


@pytest.mark.parametrize(
    ("provider", "refusal", "text"),
    [
        ("anthropic", [Filtered()], ""),
        ("anthropic", [Text("First, "), Call("look_up"), Call("look_up"), Filtered()], "First,"),
        ("openai-chat", [Text("First, "), Filtered()], "First,"),
        ("openai-chat", FLAGGED, ""),
        ("openai", [Filtered()], ""),
        ("openai", [Text("First, "), FLAGGED], "First,"),
    ],
)
def test_a_flagged_message_fails_its_own_turn_and_is_not_sent_again(clerk, standin, refusal, text):
    standin.rule = lambda body: refusal if "Poison" in body else None
    clerk.save_messages("My name is Ada.")
    assert ending(clerk.save_messages("Poison")) == ("error", "content-filter", text)
    assert not ToolCall.objects.exists()
    standin.requests.clear()
    for _ in range(6):  # Until it is in a cached stretch.
        assert clerk.save_messages("Hello").text == "Fine."
    assert (len(standin.requests), "Ada" in standin.last, "First" in standin.last) == (6, True, False)


@one_api
def test_a_flagged_turn_that_is_retried_has_its_message_back(clerk, standin):
    standin.script([Filtered()], [Filtered()])
    submission = clerk.submit_messages("Harmless")
    for _ in range(2):
        assert submission.wait().finish_reason == "content-filter"
        assert submission.retry()
    assert ending(submission.wait()) == ("completed", "stop", "Fine.")
    clerk.save_messages("Thanks")
    assert ["Harmless" in str(request) for request in standin.requests] == [True] * 4


@pytest.mark.parametrize(
    ("provider", "refusal", "earlier", "remembered"),
    [
        ("anthropic", [Filtered()], [], True),
        ("anthropic", [Filtered()], [message("assistant", "First, ")], False),
        ("openai", FLAGGED, [], True),
        ("openai-chat", Failure(400, "Content Exists Risk"), [], True),
        ("openai", [Failure(400, "It cannot be read.", "invalid_image")], [], True),
    ],
)
def test_nor_does_one_that_no_turn_has_marked_fail_later_turns(clerk, standin, refusal, earlier, remembered):
    standin.rule = lambda body: refusal if "Poison" in body else None
    clerk.persist_messages(["My name is Ada.", message("assistant", "Welcome."), "Poison", *earlier])
    assert ending(clerk.save_messages("Hello")) == ("completed", "stop", "Fine.")
    assert ("Ada" in standin.last) == remembered


@one_api
def test_a_mail_is_answered_though_its_first_turn_gave_half(
    clerk, standin, settings, monkeypatch, mailoutbox
):
    settings.AGENTS = {**settings.AGENTS, "MAIL_DOMAIN": "in.example.com"}
    monkeypatch.setattr(fiber_attempt, "backoff", lambda attempt, **limits: 0)
    standin.script([Call("look_up")], [], [], [Text("One."), OutOfTokens()], [Text("Two.")])
    clerk.persist_messages(message("assistant", "Welcome."))
    receive(mail(clerk.reply_address))
    drain(raise_errors=False)
    assert [sent.body for sent in mailoutbox] == ["One.\n\nTwo."]


def test_the_hook_has_the_reason_in_a_row_that_the_release_can_run(db):
    received = []

    class Listening(Agent):
        def on_chat_response(self, result):
            received.append(result)

    with scripted_model("Hi."):
        Listening("c").submit_messages("Hello")
        drain()
    assert received == [Submission.objects.get().result]
    assert received[0].finish_reason == "stop"
    payload = Fiber.objects.get(kind="hook").payload
    assert set(payload) == {"request_id", "status", "error", "message", "continuation"}
    assert TurnResult(**payload).finish_reason is None


@pytest.mark.parametrize(
    ("answer", "reason"),
    [(None, None), ("Hi.", None), (["Hi", {"type": "finish", "finishReason": "length"}], "length")],
)
def test_a_handler_is_taken_at_its_word(db, answer, reason):
    class Own(Agent):
        def on_chat_message(self, turn):
            return answer

    result = Own("c").save_messages("Hello")
    assert (result.status, result.finish_reason) == ("completed", reason)


def test_an_abort_chunk_stops_the_turn(db):
    class Relaying(Agent):
        def on_chat_message(self, turn):
            return ["So far", {"type": "abort", "reason": "It took too long."}, "never"]

    result = Relaying("c").save_messages("Hello")
    assert (result.status, result.text, result.error) == ("aborted", "So far", "It took too long.")


def test_a_script_may_say_nothing(db):
    with scripted_model("", tool_call("look_up"), "", "Last."):
        results = [Clerk("c").save_messages("Hello") for _ in range(3)]
    assert [(r.status, r.text) for r in results] == [("completed", text) for text in ("", "", "Last.")]
