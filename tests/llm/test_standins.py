"""The other tests prove something only if the stand-ins refuse broken requests."""

import json
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.llm.standins.server import PATHS

USER = {"role": "user", "content": "Hi"}
REPLY = {"role": "assistant", "content": "Hello"}


def call(provider, call_id="call_1", name="look_up"):
    function = {"name": name, "arguments": "{}"}
    return {
        "openai": {"type": "function_call", "call_id": call_id, **function},
        "openai-chat": {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
        "anthropic": blocks("assistant", {"type": "tool_use", "id": call_id, "name": name, "input": {}}),
    }[provider]


def result(provider, call_id="call_1"):
    return {
        "openai": {"type": "function_call_output", "call_id": call_id, "output": "Done"},
        "openai-chat": {"role": "tool", "tool_call_id": call_id, "content": "Done"},
        "anthropic": blocks("user", {"type": "tool_result", "tool_use_id": call_id, "content": "Done"}),
    }[provider]


def blocks(role, *content):
    return {"role": role, "content": list(content)}


def complaint(standin, provider, *messages):
    body = json.dumps({"input" if provider == "openai" else "messages": messages}).encode()
    try:
        with build_opener(ProxyHandler({})).open(standin.url + PATHS[provider], body) as response:
            response.read()
    except HTTPError as error:
        with error:
            return f"{error.code} {standin.refusals.pop()}"
    return None


def test_a_sound_request_is_accepted(standin, provider):
    assert complaint(standin, provider, USER, call(provider), result(provider), REPLY, USER) is None


def test_the_common_rules_are_enforced(standin, provider):
    pair, odd_id = [call(provider), result(provider)], "a.b" * 30
    broken = {
        "must not be empty": [],
        "must not be blank": [{"role": "user", "content": " \n"}],
        "not valid JSON": [{"role": "user", "content": "\ud800"}],
        "must not be the assistant's": [USER, REPLY],
        "followed by its result": [USER, call(provider), USER],
        "must answer a call": [USER, result(provider)],
        "must be unique": [USER, *pair, *pair],
        "a call's id": [USER, call(provider, odd_id), result(provider, odd_id)],
        "a tool's name": [USER, call(provider, name="no such.tool"), result(provider)],
    }
    for rule, messages in broken.items():
        answer = complaint(standin, provider, *messages)
        assert answer.startswith("400")
        assert rule in answer


@pytest.mark.parametrize("provider", ["openai-chat", "anthropic"])
def test_nothing_may_come_between_a_call_and_its_result(standin, provider):
    answer = complaint(standin, provider, USER, call(provider), USER, result(provider))
    assert "followed by its result" in answer


def test_anthropic_checks_thinking_and_who_speaks_first(standin):
    standin.api("anthropic").signatures["signed"] = "Hmm"
    thinking, text = (
        {"type": "thinking", "thinking": "Hmm", "signature": "signed"},
        {"type": "text", "text": "Hi"},
    )

    def replaying(*content):
        return complaint(standin, "anthropic", USER, blocks("assistant", *content), USER)

    assert replaying(thinking, text) is None
    assert "signature" in replaying({**thinking, "thinking": "Edited"}, text)
    assert "final block" in replaying(thinking)
    assert "first message" in complaint(standin, "anthropic", REPLY, USER)


def test_openai_checks_reasoning_items(standin):
    standin.api("openai").signatures["rs_1"] = "signed"
    item = {"type": "reasoning", "id": "rs_1", "summary": []}
    assert "following item" in complaint(standin, "openai", USER, item, USER)
    assert "signature" in complaint(standin, "openai", USER, {**item, "encrypted_content": "other"}, USER)
    assert "not found" in complaint(standin, "openai", USER, {**item, "id": "rs_2"}, USER)
    assert "prefix" in complaint(standin, "openai", USER, {**REPLY, "id": "toolu_1"}, USER)
