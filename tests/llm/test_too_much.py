"""A prompt that the provider cannot take as it is loses as little as it can."""

import pytest
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.function import FunctionModel

from agents_app import user_message
from agents_app.models import Conversation
from agents_app.runtime.conversations.history import set_summary
from tests.llm.asking import ask
from tests.llm.clerk import message, parts
from tests.llm.standins.script import Call, Failure, Text
from tests.llm.test_history import call, file

TOO_LARGE = Failure(
    429,
    "Request too large for gpt-4.1 on tokens per min (TPM): Limit 30000, Requested 37313.",
    "rate_limit_exceeded",
    type="tokens",
)
LLAMA = Failure(400, "request exceeds the available context size", 400, type="exceed_context_size_error")
GREETING = [message("user", "My name is Ada."), message("assistant", "Welcome.")]


def numbered(*messages):
    return [{**each, "id": str(number)} for number, each in enumerate(messages)]


@pytest.fixture
def small_window(standin, provider):
    standin.rule = lambda body: standin.api(provider).too_long if len(body) > 20_000 else None


@pytest.mark.parametrize(
    ("provider", "overflow"),
    [("openai-chat", TOO_LARGE), ("openai", [TOO_LARGE]), ("openai-chat", LLAMA), ("openai-chat", [LLAMA])],
)
async def test_overflow_is_known_however_it_is_worded(standin, provider, overflow, pauses):
    standin.rule = lambda body: overflow if "Ada" in body else None
    assert (await ask(standin.model(provider), numbered(*GREETING, message("user", "Hi")))).text == "Fine."
    assert (await ask(standin.model(provider), numbered(GREETING[0]))).error
    assert (len(standin.requests), pauses) == (3, [])


def test_a_result_that_is_too_long_is_cut_in_the_prompt_alone(clerk, standin, small_window):
    clerk.persist_messages(GREETING)
    standin.script([Call("export", '{"rows": 5000}'), Call("look_up")], [Text("Exported.")])
    result = clerk.save_messages("Export it")
    assert (result.text, len(parts(result.message, "tool-")[0]["output"])) == ("Exported.", 5000)
    assert clerk.save_messages("Thanks").text == "Fine."
    for kept in ("Ada", "Export it", "row 500", "is cut off here", "has shipped", "Exported."):
        assert kept in standin.last


@pytest.mark.parametrize("provider", ["openai-chat"])
@pytest.mark.parametrize("long", ["word " * 9000, file("text/csv", b"a,b\n" * 9000)], ids=["text", "file"])
async def test_a_long_message_does_not_cost_the_short_ones_before_it(standin, provider, small_window, long):
    history = numbered(*GREETING, message("user", long), message("user", "Hello"))
    assert (await ask(standin.model(provider), history[:-1])).error
    assert (await ask(standin.model(provider), history)).text == "Fine."
    assert "Ada" in standin.last


@pytest.mark.parametrize("provider", ["openai-chat"])
async def test_of_many_long_turns_the_older_go_and_the_rest_stay_whole(standin, provider, small_window):
    turns = [message(role, "word " * 600) for _ in range(5) for role in ("user", "assistant")]
    assert (await ask(standin.model(provider), numbered(*turns, message("user", "Hi")))).text == "Fine."
    assert "is cut off here" not in standin.last


WITH_A_CALL = numbered(GREETING[0], message("assistant", call("1", output="Shipped.")), message("user", "Hi"))


async def test_bedrock_gets_calls_as_text_when_no_tools_are_offered():
    class Bedrock(FunctionModel):
        system = "bedrock"

    async def respond(messages, info):
        prompts.append([part for each in messages for part in each.parts])
        yield "Fine."

    prompts, model = [], Bedrock(stream_function=respond)
    await ask(model, WITH_A_CALL, tools=())
    await ask(model, WITH_A_CALL)
    assert [ToolCallPart in map(type, prompt) for prompt in prompts] == [False, True]
    assert "Shipped." in str(prompts[0])


async def test_so_does_a_gateway_that_refuses_them(standin):
    refusal = Failure(400, "The toolConfig field must be defined when using toolUse and toolResult blocks.")
    standin.rule = lambda body: refusal if "tool_calls" in body else None
    assert (await ask(standin.model("openai-chat"), WITH_A_CALL, tools=())).text == "Fine."
    assert "Shipped." in standin.last


@pytest.mark.parametrize("provider", ["openai-chat"])
def test_system_messages_notes_and_the_summary_go_last(clerk, standin, provider, monkeypatch):
    monkeypatch.setattr(type(clerk), "compact_after", 1_000_000)
    turns = [message(role, "word " * 600) for _ in range(5) for role in ("user", "assistant")]
    note = user_message("On the gold plan.", internal=True)
    clerk.persist_messages(numbered(*GREETING, message("system", "Be brief."), note, *turns))
    conversation = Conversation.objects.get()
    set_summary(conversation, "She is Ada.", conversation.messages.get(message_id="1").pk)
    standin.rule = lambda body: standin.api(provider).too_long if len(body) > 10_000 else None
    assert clerk.save_messages("Hi").text == "Fine."
    for kept in ("Be brief.", "On the gold plan.", "She is Ada."):
        assert kept in standin.last
    standin.rule = lambda body: standin.api(provider).too_long if "gold" in body else None
    assert clerk.save_messages("Hi").text == "Fine."
    assert "Be brief." in standin.last
