"""After its first, a request to OpenAI's APIs goes past the SDK, and ends as one through it does."""

import asyncio
import json
import logging
from functools import wraps
from types import SimpleNamespace

import httpx2
import openai
import pytest
from openai.resources.chat import AsyncCompletions
from openai.resources.responses import AsyncResponses

from agents_app.llm import internals
from agents_app.llm.transport import Transport
from tests.llm.asking import ask, built_by_site, named
from tests.llm.standins.raw import END, RawServer, chunked, frames, head, sending


@pytest.fixture(params=["openai", "openai-chat"])
def provider(request):
    return request.param


@pytest.fixture
def fine(raw, provider, settings):
    settings.AGENTS = {**settings.AGENTS, "MODEL_ATTEMPTS": 1}
    raw.answer = sending(head(), *frames(provider), END)
    return raw.answer


@pytest.fixture
def through_httpx(monkeypatch):
    requests, handle = [], Transport.handle_async_request
    monkeypatch.setattr(Transport, "handle_async_request", lambda *a: requests.append(a[1]) or handle(*a))
    return requests


def answering(status, *headers, body="{}"):
    lines = [f"HTTP/1.1 {status} Status", f"Content-Length: {len(body)}", *headers, "", body]
    return sending("\r\n".join(lines).encode())


async def test_only_the_first_request_goes_through_httpx(raw, provider, fine, through_httpx):
    assert [(await ask(named(provider, raw.url))).text for _ in range(3)] == ["Fine."] * 3
    assert (len(raw.heads), len(through_httpx)) == (3, 1)


@pytest.mark.parametrize("renamed", ["_client", "_cast_to"])
async def test_a_stream_that_lacks_a_private_name_is_left_to_the_sdk(
    raw, provider, fine, monkeypatch, caplog, renamed
):
    def lacking(stream):
        return SimpleNamespace(**{name: value for name, value in vars(stream).items() if name != renamed})

    builder = internals.event_builder
    monkeypatch.setattr(internals, "event_builder", lambda stream: builder(lacking(stream)))
    internals._warn.cache_clear()
    assert [(await ask(named(provider, raw.url))).text for _ in range(2)] == ["Fine."] * 2
    assert f"has no SimpleNamespace.{renamed}" in caplog.text


def test_a_client_that_lacks_a_private_name_is_warned_of(caplog):
    internals._warn.cache_clear()
    assert internals.event_builder(SimpleNamespace(_client=object())) is None
    assert "has no object._process_response_data" in caplog.text


async def test_a_body_that_ends_after_its_last_event_is_read_to_the_end(raw, provider, fine, monkeypatch):
    async def answer(reader, writer):
        connections.add(writer)
        writer.write(b"".join([head(), *frames(provider), chunked(b"data: [DONE]\n\n")]))
        await asyncio.sleep(0.05)
        writer.write(END)
        return True

    monkeypatch.setattr("openai._streaming_cleanup._DRAIN_TIMEOUT", 30)
    raw.answer, connections = answer, set()
    assert [(await ask(named(provider, raw.url))).text for _ in range(3)] == ["Fine."] * 3
    assert len(connections) == 1


REFUSAL = json.dumps({"error": {"message": "No.", "type": "invalid_request_error", "code": "unwise"}})


@pytest.mark.parametrize(
    "failure",
    [
        answering(400, body=REFUSAL),
        answering(429, "Retry-After: 7", body=REFUSAL),
        answering(307, "Location: /moved"),
        answering(502, body="<html>"),
        answering(200, "Content-Type: application/json"),
        sending(keep_open=False),
    ],
    ids=["refused", "limited", "moved", "gateway", "no stream", "hung up"],
)
async def test_a_failure_is_the_sdks_own_and_the_request_is_sent_once(raw, provider, fine, failure):
    async def failed(model):
        before = len(raw.heads)
        error = (await ask(model)).error
        facts = (getattr(error, name, None) for name in ("status_code", "body", "retry_after"))
        return len(raw.heads) - before, type(error), type(error.__cause__), *facts

    await ask(quick := named(provider, raw.url))
    raw.answer = failure
    expected = await failed(built_by_site(provider, raw.url))
    assert expected[1] is not type(None)
    assert await failed(quick) == expected
    raw.answer = fine
    assert (await ask(quick)).text == "Fine."


async def test_a_proxy_gets_each_request(raw, provider, fine, monkeypatch):
    async with RawServer(fine).running() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "shop.example")
        assert [(await ask(named(provider, raw.url))).text for _ in range(3)] == ["Fine."] * 3
    assert (len(proxy.heads), raw.heads) == (3, [])


@pytest.mark.parametrize("name", ["create", "post", "request", "send"])
async def test_code_that_wraps_the_sdk_sees_each_request(raw, provider, fine, name, monkeypatch):
    resource = AsyncResponses if provider == "openai" else AsyncCompletions
    owner = {"create": resource, "send": httpx2.AsyncClient}.get(name, openai.AsyncOpenAI)
    method, seen = getattr(owner, name), []

    @wraps(method)
    async def wrapper(*args, **kwargs):
        seen.append(name)
        return await method(*args, **kwargs)

    monkeypatch.setattr(owner, name, wrapper)
    assert [(await ask(named(provider, raw.url))).text for _ in range(2)] == ["Fine."] * 2
    assert seen == [name] * 2


async def test_the_sdks_debug_log_has_each_request(raw, provider, fine, caplog):
    caplog.set_level(logging.DEBUG, "openai")
    for _ in range(3):
        await ask(named(provider, raw.url))
    assert caplog.text.count("Sending HTTP Request") == 3
