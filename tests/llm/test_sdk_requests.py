"""A model that we built reuses parts of its requests, and sends what the SDK alone would."""

import asyncio
import json
import time
from unittest import mock

import httpx2
from pydantic_ai.exceptions import ModelTimeoutError

from agents_app.llm.providers import get_model
from tests.llm.asking import ask, built_by_site, named
from tests.llm.clerk import message
from tests.llm.standins.raw import END, frames, head, sending

SETTINGS = [
    None,
    {"extra_headers": {"X-Shop": "north"}},
    {"extra_headers": {"X-Shop": "south"}},
    {"timeout": 7},
    {"max_tokens": 900, "extra_body": {"tools": [], "shop": {"open": True}}},
    None,
]


def sent(raw):
    """The last request. Only the order of its headers and fields, and so its length, may differ."""
    line, *headers = raw.heads[-1].strip().lower().split("\r\n")
    return line, sorted(h for h in headers if not h.startswith("content-length")), json.loads(raw.bodies[-1])


async def test_each_request_is_the_one_that_the_sdk_would_send(raw, provider):
    quick, usual = named(provider, raw.url), built_by_site(provider, raw.url)
    for number, settings in enumerate(SETTINGS * 2):
        cookie = f"Set-Cookie: visit={number // 8}"
        raw.answer = sending(head(cookie), *frames(provider), END)
        history = [message("user", f"Wo ist № {number}?" * (number + 1))]
        assert (await ask(usual, history, {"max_retries": 0, **(settings or {})})).error is None
        expected = sent(raw)
        assert (await ask(quick, history, settings)).error is None
        assert sent(raw) == expected


async def test_a_setting_that_is_changed_in_place_reaches_no_other_request(raw, provider):
    raw.answer = sending(head(), *frames(provider), END)
    await ask(named(provider, raw.url), settings={"extra_body": (shared := {"shop": "north"})})
    shared["shop"] = "south"
    await ask(named(provider, raw.url), settings={"extra_body": {"shop": "north"}})
    assert json.loads(raw.bodies[-1])["shop"] == "north"


async def test_an_expired_cookie_and_a_replaced_key_are_not_sent(raw, provider):
    raw.answer = sending(head("Set-Cookie: visit=1; Max-Age=1000"), *frames(provider), END)
    model = get_model(named(provider, raw.url))
    for _ in range(2):
        await ask(model)
    model.client.api_key = "the-new-key"
    await ask(model)
    assert "visit=1" in raw.heads[-1]
    assert "the-new-key" in raw.heads[-1]
    later = time.time() + 2000
    with mock.patch("time.time", return_value=later):
        await ask(model)
    assert "visit=1" not in raw.heads[-1]


async def test_a_head_is_built_once(raw, provider, monkeypatch):
    built, build = [], httpx2.AsyncClient.build_request
    monkeypatch.setattr(
        httpx2.AsyncClient, "build_request", lambda *args, **kwargs: built.append(1) or build(*args, **kwargs)
    )
    raw.answer = sending(head(), *frames(provider), END)
    for text in ("One", "Two", "Three"):
        assert (await ask(named(provider, raw.url), [message("user", text)])).text == "Fine."
        assert text.encode() in raw.bodies[-1]
    assert len(built) == 1


async def test_anthropics_shorter_limit_on_silence_holds_for_each_stream_and_no_more(raw, monkeypatch):
    async def slow_to_begin(reader, writer):
        await asyncio.sleep(0.2)
        return await sending(b"".join([head(), *frames("anthropic", "word " * 9, 5)[:5]]))(reader, writer)

    monkeypatch.setattr("anthropic._base_client.DEFAULT_STREAM_IDLE_TIMEOUT", 0.05)
    raw.answer = slow_to_begin
    for model in [built_by_site("anthropic", raw.url), *[named("anthropic", raw.url)] * 3]:
        answer = await asyncio.wait_for(ask(model), 30)
        assert (answer.text[:5], type(answer.error)) == ("word ", ModelTimeoutError)
