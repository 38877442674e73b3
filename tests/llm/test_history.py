"""Whatever is stored, providers accept the prompt. The `standin` fixture fails on a refusal."""

from base64 import b64encode

import pytest

from agents_app.llm.prompt import GO_ON
from tests.llm.clerk import Clerk, message, parts
from tests.llm.standins.script import Call, Failure, Text, Thought
from tests.llm.standins.server import PATHS

PNG, JPEG, PDF = b"\x89PNG picture", b"\xff\xd8\xff photo", b"%PDF-1.4 invoice"
ODD = "a\0b\ud800"


def file(media_type, data, name="file"):
    url = f"data:{media_type};base64,{b64encode(data).decode()}"
    return {"type": "file", "mediaType": media_type, "url": url, "filename": name}


def call(call_id, state="output-available", **fields):
    return {"type": "tool-look_up", "toolCallId": call_id, "state": state, **fields}


@pytest.mark.parametrize("provider", PATHS)
def test_odd_imported_history(clerk, standin):
    reasoning = {"type": "reasoning", "text": "Hmm", "providerMetadata": {"other": {"signature": ODD}}}
    states = ["input-streaming", "input-available", "approval-requested", "output-denied", "unheard-of"]
    clerk.persist_messages(
        [
            message("assistant", "Welcome!"),
            message("user"),
            message("user", "", " \n", {"type": "data-cart", "data": 1}),
            message("system", " "),
            message("system", "Be brief."),
            message("assistant"),
            message("assistant", " ", {"type": "step-start"}, reasoning),
            message("user", {"type": "text", "text": "Kept", "extra": 1}, {"type": "novel"}, extra=1),
            message("assistant", reasoning, "Sure", {"type": "novel"}, file("image/png", PNG)),
            message("assistant", call("1", output=""), call("1", input="{"), call("", input=[1], output={})),
            message("assistant", call(f"a.{ODD}" * 30), call("1", "output-error", errorText=" ")),
            message("assistant", *(call(state, state) for state in states), "After the calls"),
            message("assistant", {**call("2"), "type": "dynamic-tool", "toolName": "files/read"}),
            message("assistant", call("3", providerExecuted=True), call("4", "", providerExecuted=True)),
            message("assistant", {"type": "text", "text": "Misshapen", "providerMetadata": 7}),
        ]
    )
    assert clerk.save_messages("Hello").text == "Fine."
    for text in ("Welcome!", "Be brief.", "Kept", "Sure", "After the calls", "files_read", "Misshapen"):
        assert text in standin.last


def test_input_with_nothing_from_a_user_is_not_taken_for_a_continuation(clerk, standin):
    for given in (message("system", "Greet them."), message("user", " "), message("system", "Sum up.")):
        assert clerk.save_messages(given).text == "Fine."
        assert GO_ON not in standin.last


@pytest.mark.parametrize("provider", ["anthropic"])
def test_all_leading_system_messages_are_system_prompts(clerk, standin):
    clerk.save_messages([message("system", "First."), message("system", "Second."), "Hello"])
    assert "Second." in str(standin.requests[-1]["system"])


def test_nul_and_lone_surrogates_from_anyone(clerk, standin, monkeypatch):
    monkeypatch.setattr(Clerk, "instructions", ODD)
    calls = [Call("garble", '{"nested": true}'), Call("garble", '{"nested": false}')]
    calls += [Call("look_up", '{"order": "\\u0000\\ud800"}'), Call("look_up", '{"order": "\ud800"}')]
    standin.script([Thought("a\0b"), *calls], [Text(ODD, source="https://example.com/\ud800")])
    result = clerk.save_messages(message("user", ODD, file("text/plain", b"\0\xff", ODD)))
    assert result.text == ODD
    assert [part["state"] for part in parts(result.message, "tool-")] == ["output-available"] * 4
    assert clerk.save_messages("Again").text == "Fine."


def test_files_reach_the_model(clerk, standin):
    files = [file("image/png", PNG), file("image/png", JPEG), file("application/pdf", PDF)]
    files += [file("text/csv; charset=latin-1", "café".encode("latin-1")), file("application/json", b"[42]")]
    assert clerk.save_messages(message("user", *files)).text == "Fine."
    for expected in (*(b64encode(data).decode() for data in (PNG, JPEG, PDF)), "café", "[42]"):
        assert expected in standin.last


def test_other_files_are_described_and_never_fetched(clerk, standin):
    files = [file("application/zip", b"PK", "a.zip"), file("image/png", b"", "b.png"), file("", b"?", "c")]
    files += [{**file("image/png", b"", "d.png"), "url": url} for url in (f"{standin.url}/d.png", "data:x")]
    assert clerk.save_messages(message("user", *files)).text == "Fine."
    assert standin.last.count("cannot open") == 5


def test_a_refused_file_fails_only_its_own_turn(clerk, standin):
    assert clerk.save_messages(message("user", file("image/png", b"corrupt", "cat.png"))).status == "error"
    assert clerk.save_messages(message("user", file("image/png", PNG))).text == "Fine."
    assert "cannot open: cat.png" in standin.last
    assert b64encode(PNG).decode() in standin.last
    assert set(standin.refusals) == {"the file does not match its media type"}
    standin.refusals.clear()


@pytest.mark.parametrize("provider", ["ollama"])
def test_a_picture_does_not_end_a_conversation_with_a_model_that_cannot_see(clerk, standin):
    clerk.persist_messages(message("user", file("image/png", PNG, "cat.png")))
    standin.script(Failure(500, "this model is missing data required for image input"))
    assert clerk.save_messages("Hello").text == "Fine."
    assert "cannot open: cat.png" in standin.last


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_reasoning_that_is_no_longer_accepted_is_left_out(clerk, standin, provider):
    standin.script([Thought("Hmm"), Call("look_up")])
    clerk.save_messages(message("user", file("image/png", PNG)))
    standin.api(provider).signatures.clear()
    assert clerk.save_messages("Again").text == "Fine."
    assert standin.refusals.pop()
    assert "has shipped" in standin.last
    assert b64encode(PNG).decode() in standin.last


def test_an_overlong_history_is_halved_until_it_fits(clerk, standin, provider):
    turns = [message(role, f"{role} {number}") for number in range(7) for role in ("user", "assistant")]
    clerk.persist_messages([message("system", "Be brief."), *turns])
    standin.script(*[standin.api(provider).too_long] * 2)
    assert clerk.save_messages("Hello").text == "Fine."
    assert [number for number in range(7) if f"user {number}" in standin.last] == [6]
    assert "Be brief." in standin.last
    assert len(clerk.messages) == 17


def test_an_overlong_message_fails_only_its_own_turn(clerk, standin, provider):
    standin.script(*[standin.api(provider).too_long] * 2)
    assert clerk.save_messages("Enormous").status == "error"
    assert clerk.save_messages("Hello").text == "Fine."
    assert "Enormous" not in standin.last
