"""However a turn ends, the next request obeys the API's rules. The `standin` fixture fails on a refusal."""

import pytest

from tests.llm.clerk import Clerk, parts, stop_at
from tests.llm.standins.script import Call, Cut, OutOfTokens, Refusal, Text, Thought
from tests.llm.standins.server import PATHS

ORDER = '{"order": "A-1"}'


@pytest.mark.parametrize("provider", PATHS)
def test_calls_are_run_and_answered(clerk, standin):
    standin.script(
        [Thought("Hmm"), Text("Let me see."), Call("look_up", ORDER), Call("look_up")], [Text("Sent.")]
    )
    result = clerk.save_messages("Where is it?")
    assert (result.status, result.text) == ("completed", "Let me see.\n\nSent.")
    assert [part["text"] for part in parts(result.message, "reasoning")] == ["Hmm"]
    for expected in ("You mind the shop.", "Find an order.", "Order A-1 has shipped.", "Order latest has"):
        assert expected in standin.last
    assert clerk.save_messages("Thanks").text == "Fine."


@pytest.mark.parametrize(
    ("reply", "logged"),
    [
        ([Thought("Hmm"), Text("Once upon", cut=Cut.HANG)], "text-delta"),
        ([Thought("Let me think", cut=Cut.HANG)], "reasoning-delta"),
        ([Thought("Hmm"), Call("look_up", ORDER, cut=Cut.HANG)], "tool-input-delta"),
    ],
    ids=["text", "reasoning", "arguments"],
)
def test_a_stop_closes_the_connection_and_the_conversation_goes_on(clerk, standin, reply, logged):
    standin.script(reply)
    stopped = stop_at(clerk, logged)
    assert stopped.status == "aborted"
    assert stopped.message == clerk.messages[-1]
    assert standin.hung_up.wait(30)
    assert clerk.save_messages("Hello again").text == "Fine."
    assert "has shipped" not in standin.last


def test_a_stop_while_the_only_tool_runs(clerk, standin):
    standin.script([Thought("Hmm"), Call("dawdle")])
    [call] = parts(stop_at(clerk, "tool-input-available").message, "tool-")
    assert clerk.save_messages("Hello again").text == "Fine."
    assert call["errorText"] in standin.last


@pytest.mark.parametrize(("approved", "told"), [(True, "Refunded."), (False, "denied")])
def test_an_answer_continues_the_reply(clerk, standin, approved, told):
    standin.script([Thought("Hmm"), Call("refund"), Call("look_up")])
    asked = clerk.save_messages("Refund it")
    clerk.answer_approval(clerk.approvals.get().call_id, approved, user=None)
    continued = clerk.submissions.last().wait()
    assert (continued.text, continued.message["id"]) == ("Fine.", asked.message["id"])
    assert told in standin.last


def test_a_turn_while_a_call_is_pending_and_then_its_answer(clerk, standin):
    standin.script([Thought("Hmm"), Call("refund")])
    clerk.save_messages("Refund it")
    assert clerk.save_messages("Any news?").text == "Fine."
    assert "still waiting" in standin.last
    clerk.answer_approval(clerk.approvals.get().call_id, True, user=None)
    assert clerk.submissions.last().wait().text == "Fine."
    assert "Refunded." in standin.last


def test_faulty_calls_become_errors_for_the_model(clerk, standin):
    arguments = ['{"order": ', "[1]", '{"order": NaN}', '{"order": 1e999}', '{"a":' * 300 + "1" + "}" * 300]
    names = ["break_down", "no such.tool", "x" * 300, "\ud800"]
    standin.script([*(Call("look_up", text) for text in arguments), *map(Call, names)])
    result = clerk.save_messages("Go")
    assert result.text == "Fine."
    assert [call["state"] for call in parts(result.message, "tool-")] == ["output-error"] * 9
    assert "secret" not in standin.last


def test_short_odd_and_repeated_call_ids_are_replaced(clerk, standin):
    ids = ["0", "0", "functions.look_up:0", "call_repeated", "call_repeated", "x" * 100]
    standin.script(*[[Call("look_up", id=call_id) for call_id in ids]] * 2)
    calls = parts(clerk.save_messages("Go").message, "tool-")
    assert len({call["toolCallId"] for call in calls}) == 12
    assert standin.last.count("has shipped") == 12


def test_a_call_that_ran_out_of_tokens_is_not_run(clerk, standin):
    standin.script([Call("look_up", ORDER), Call("look_up", ""), OutOfTokens()])
    calls = parts(clerk.save_messages("Go").message, "tool-")
    assert [call["state"] for call in calls] == ["output-available", "output-error"]
    assert "cut off" in standin.last


def test_a_continuation_ends_on_an_unstored_prompt(clerk, standin):
    standin.script([Thought("Hmm"), Text("One, "), OutOfTokens()], [Thought("Hmm"), Text("two.")])
    first = clerk.save_messages("Count")
    assert clerk.continue_last_turn().message["id"] == first.message["id"]
    assert "Continue your last reply" in standin.last
    assert clerk.save_messages("Thanks").text == "Fine."
    assert "Continue your last reply" not in standin.last


def test_any_window_leaves_a_sound_prompt(clerk, standin, monkeypatch):
    standin.script([Thought("Hmm"), Call("look_up")])
    clerk.save_messages("The beginning")
    for window in (2, 3, 0):
        monkeypatch.setattr(Clerk, "history_window", window)
        standin.script([Call("look_up")])
        assert clerk.save_messages("More").text == "Fine."
        assert "The beginning" not in standin.last
    assert clerk.continue_last_turn().status == "completed"


def test_a_conversation_can_change_provider(clerk, standin, monkeypatch):
    for provider in [None, *PATHS]:
        if provider:
            monkeypatch.setattr(Clerk, "model", standin.model(provider))
        standin.script([Thought("Hmm"), Call("look_up")], [Thought(""), Text("Sent.")])
        assert clerk.save_messages("Where is it?").text == "Sent."
    assert standin.last.count("has shipped") == 5


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("thought", ["", "First.\n\nSecond."], ids=["empty", "paragraphs"])
def test_signed_reasoning_is_stored_and_sent_back(clerk, standin, thought, monkeypatch):
    monkeypatch.setattr(Clerk, "model_settings", {"openai_store": False})
    standin.script([Thought(thought), Text("Yes.")])
    clerk.save_messages("Well?")
    reasoning = parts(clerk.messages[-1], "reasoning")
    assert "\n\n".join(part["text"] for part in reasoning) == thought
    assert clerk.save_messages("Sure?").text == "Fine."
    assert reasoning[-1]["providerMetadata"]["pydantic_ai"]["signature"] in standin.last


def test_citations_become_sources(clerk, standin):
    standin.script([Text("It is so.", source="https://example.com/why")])
    [source] = parts(clerk.save_messages("Why?").message, "source-")
    assert (source["type"], source["url"]) == ("source-url", "https://example.com/why")
    assert clerk.save_messages("Sure?").text == "Fine."


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
def test_a_refusal_is_shown_as_text(clerk, standin):
    standin.script([Refusal("I cannot help with that.")])
    result = clerk.save_messages("Do wrong")
    assert (result.status, result.text) == ("completed", "I cannot help with that.")
    assert (result.finish_reason, len(standin.requests)) == ("content-filter", 1)
