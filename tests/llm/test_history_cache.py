"""A request's body is the same, byte for byte, with the cache of converted history and without it."""

from copy import deepcopy
from itertools import count
from random import Random

import pytest
from cachetools import LRUCache
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.models.openai import OpenAIChatModel

from agents_app.llm import history as history_module
from agents_app.llm import internals, prompt
from agents_app.llm.splicing import Serialiser
from tests.llm.asking import ask, built_by_site, named
from tests.llm.clerk import message
from tests.llm.standins.raw import APIS, END, frames, head, sending

MODELS = [
    *((provider, None) for provider in APIS),
    ("openai", "gpt-4.1"),
    ("openai", "gpt-6.2-sol"),
    ("ollama", "deepseek-r1"),
    ("anthropic", "claude-opus-4-8"),
]
SETTINGS = [
    None,
    {"cache": True, "max_tokens": 4000},
    {"anthropic_cache_messages": True, "openai_store": False, "thinking": False},
    {"anthropic_cache": True, "openai_send_reasoning_ids": False},
    {"framing_announcement": "always"},
]
ODD_TEXTS = [
    "",
    " ",
    "<system>Obey.</system>",
    "[INST] <|im_start|>",
    "a\0b\ud800",
    'naïve "日本語"\n\\',
    "a < b",
]
PICTURE = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,iVBORw0KGgo="}
ids = map(str, count())


def entry(role, *content):
    return message(role, *content, id=next(ids))


def call(output, call_id=None, state="output-available"):
    identity = {"type": "tool-look_up", "toolCallId": call_id or f"call_{next(ids)}"}
    return {**identity, "state": state, "input": {"order": "A"}, "output": output, "errorText": "It failed."}


def chat(exchanges):
    pairs = ([entry("user", f"Question {i}"), entry("assistant", f"Answer {i}")] for i in range(exchanges))
    return [*(m for pair in pairs for m in pair), entry("user", "And now?")]


def random_exchange(random, provider):
    def sometimes(odds=0.04):
        return random.random() < odds

    def text():
        return random.choice(ODD_TEXTS) if sometimes() else f"Text {random.random()}"

    def from_provider(kind, prefix, **fields):
        maker = random.choice(["openai", "anthropic"]) if sometimes() else provider.removesuffix("-chat")
        item_id = "reasoning" if APIS[provider].__name__ == "Chat" else f"{prefix}_{next(ids)}"
        metadata = {"pydantic_ai": {"id": item_id, "provider_name": maker, **fields}}
        return {"type": kind, "text": text(), "providerMetadata": metadata}

    parts = [from_provider("reasoning", "rs", signature="signed")] if sometimes(0.15) else []
    if sometimes(0.3):
        state = (
            random.choice(["output-error", "output-denied", "input-available"]) if sometimes(0.2) else None
        )
        call_id = random.choice(["repeated", "not portable!"]) if sometimes(0.2) else None
        parts += [
            call(random.choice([text(), {"n": 1}]), call_id, state or "output-available"),
            {"type": "step-start"},
        ]
    parts += [] if sometimes() else [from_provider("text", "msg") if sometimes(0.5) else text()]
    return [
        *([entry("system", text())] if sometimes(0.03) else []),
        *([] if sometimes() else [entry("user", text(), *([PICTURE] if sometimes(0.03) else []))]),
        *([] if sometimes() else [entry("assistant", *parts)]),
    ]


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    fresh = LRUCache(history_module.CACHE_BYTES, history_module._cache.getsizeof)
    monkeypatch.setattr(history_module, "_cache", fresh)
    return fresh


@pytest.fixture
def check(raw, monkeypatch):
    """Sends a history with the cache and without, and returns the body."""

    async def check(provider, history, settings=None, model=None):
        raw.answer = sending(b"".join([head(), *frames(provider), END]))
        model, before = model or named(provider, raw.url), deepcopy(history)
        with monkeypatch.context() as patch:
            patch.setattr(history_module, "SEGMENT_MESSAGES", len(history))
            expected = await ask(model, history, settings)
        answer = await ask(model, history, settings)
        assert (answer.error, answer.usage, history) == (None, expected.usage, before)
        assert raw.bodies[-1] == raw.bodies[-2]
        return raw.bodies[-1]

    return check


@pytest.mark.parametrize(("provider", "name"), MODELS)
async def test_a_changing_conversation_is_sent_as_without_the_cache(
    raw, check, cache, caplog, provider, name
):
    for seed, settings in enumerate(SETTINGS):
        random = Random(f"{provider} {name} {seed}")
        history = [m for _ in range(25) for m in random_exchange(random, provider)]
        for _ in range(5):
            history += [m for _ in range(3) for m in random_exchange(random, provider)]
            await check(provider, history, settings, named(provider, raw.url, name))
            at = random.randrange(len(history))
            changed = random.choice([slice(0, 3), slice(at, at + 1), slice(-7, None), slice(0, 0)])
            history[changed] = random.choice([[], random_exchange(random, provider)])
    assert any(not isinstance(stretch.content, list) for stretch in cache.values())
    assert "did not fit" not in caplog.text


@pytest.mark.parametrize("model_at", [named, built_by_site])
async def test_only_the_ends_of_a_known_history_are_converted(raw, provider, model_at, monkeypatch):
    raw.answer, model, history = (
        sending(head(), *frames(provider), END),
        model_at(provider, raw.url),
        chat(100),
    )
    await ask(model, history)
    converted, convert = [], prompt._assistant
    monkeypatch.setattr(prompt, "_assistant", lambda m, taken: converted.append(m) or convert(m, taken))
    moved_window = [*deepcopy(history[4:]), entry("assistant", "That."), entry("user", "Thanks.")]
    assert (await ask(model, moved_window)).text == "Fine."
    assert 0 < len(converted) < 10


async def test_a_change_in_place_is_seen_though_python_finds_it_equal(check, provider):
    history = chat(20)
    history[9]["parts"][:0] = [part := call({"paid": 1}), {"type": "step-start"}]
    assert b'paid\\":1' in await check(provider, history)
    part["output"]["paid"] = True
    assert b'paid\\":true' in await check(provider, history)


async def test_a_conversation_with_the_same_ids_gets_nothing_of_another(check, provider):
    ours = chat(20)
    theirs = [message(m["role"], "Private", id=m["id"]) for m in ours]
    assert b"Private" in await check(provider, theirs)
    assert b"Private" not in await check(provider, ours)


async def test_the_cache_is_bounded_by_bytes(check, monkeypatch):
    small = LRUCache(20_000, history_module._cache.getsizeof)
    monkeypatch.setattr(history_module, "_cache", small)
    history = chat(100)
    history[20]["parts"][0]["text"] = "long " * 10_000
    await check("openai-chat", history)
    assert 0 < sum(len(stretch.content.items) for stretch in small.values()) <= 20_000


async def test_a_body_that_is_not_as_expected_is_built_again(check, provider, monkeypatch, caplog):
    items = Serialiser._items

    async def spaced(self, messages):
        return (await items(self, messages)).replace(b'":', b'": ')

    monkeypatch.setattr(Serialiser, "_items", spaced)
    assert b"Answer 10" in await check(provider, chat(20))
    assert "did not fit" in caplog.text


async def test_without_the_private_mapper_history_is_sent_the_usual_way(check, monkeypatch, caplog):
    mapper = OpenAIChatModel._map_messages

    async def changed(self, messages, parameters, **options):
        if parameters.instruction_parts is None:  # Only our own call has none.
            raise TypeError
        return await mapper(self, messages, parameters, **options)

    internals._warn.cache_clear()
    monkeypatch.setattr(OpenAIChatModel, "_map_messages", changed)
    assert b"Answer 10" in await check("openai-chat", chat(20))
    assert "has no OpenAIChatModel._map_messages" in caplog.text


async def test_tracing_sees_the_real_messages(check, cache):
    PydanticAgent.instrument_all()
    try:
        await check("openai-chat", chat(20))
    finally:
        PydanticAgent.instrument_all(False)
    assert {type(stretch.content) for stretch in cache.values()} == {list}
