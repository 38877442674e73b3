"""`get_model`, keys and fallbacks."""

import asyncio

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.usage import RequestUsage

from agents_app import Agent, with_key
from agents_app.checks import refuse_to_start_on_errors
from agents_app.llm import prices, providers, transport
from agents_app.runtime.definitions import agents
from tests.llm.asking import ask, built_by_site
from tests.llm.clerk import Clerk
from tests.llm.standins import responses, server
from tests.llm.standins.script import Failure, Text
from tests.llm.standins.server import MODELS

KEY = "sk-the-tenants-own-key"


@pytest.fixture
def sent_keys(monkeypatch):
    seen, answer = [], server._Handler.do_POST

    def record(handler):
        seen.append(handler.headers["x-api-key"] or handler.headers["Authorization"].removeprefix("Bearer "))
        answer(handler)

    monkeypatch.setattr(server._Handler, "do_POST", record)
    return seen


def test_each_tenant_uses_its_own_key(clerk, sent_keys, monkeypatch):
    monkeypatch.setattr(Clerk, "get_model", lambda self, turn: with_key(self.model, self.subject.name))
    one, two = (Clerk.create(key[:3], subject=Group.objects.create(name=key)) for key in ("one", "two\n"))
    assert [one.save_messages("Hi").text, two.save_messages("Hi").text, one.ask("Hi")] == ["Fine."] * 3
    assert sent_keys == ["one", "two", "one"]


def test_a_key_that_the_provider_quotes_is_neither_stored_nor_logged(clerk, standin, monkeypatch, caplog):
    choice = with_key(clerk.model, KEY)
    standin.rule = lambda body: Failure(401, f"Incorrect API key provided: {KEY}.")
    for model in (choice, [choice, choice]):
        monkeypatch.setattr(Clerk, "model", model)
        assert clerk.save_messages("Hi").status == "error"
        shown = f"{clerk.submissions.values().last()} {caplog.text} {choice!r}"
        assert "provided: [API key]" in shown
        assert KEY not in shown


@pytest.mark.parametrize("key", ["", " ", None, "two\nlines"])
def test_a_blank_key_never_stands_for_the_sites_own(key):
    with pytest.raises(ImproperlyConfigured, match="API key"):
        with_key("openai:gpt-5", key)


@pytest.mark.parametrize("provider", ["openai"])
def test_a_list_is_tried_in_order_and_usage_names_the_model_that_answered(clerk, standin, monkeypatch):
    monkeypatch.setattr(Clerk, "model", [standin.model("openai"), None, standin.model("anthropic")])
    standin.script(Failure(401), [Text("From the second.")], [Text("From the first.")])
    assert [clerk.save_messages("Hi").text for _ in range(2)] == ["From the second.", "From the first."]
    assert [str(row) for row in clerk.usage] == [f"{name}:{MODELS[name]}" for name in ("anthropic", "openai")]


def test_a_model_method_starts_and_may_use_the_orm(transactional_db, standin, monkeypatch):
    monkeypatch.setattr(agents, "classes", {})

    class Picky(Agent):
        def model(self):
            return standin.model(self.subject.name)

    refuse_to_start_on_errors()
    picky = Picky.create("c", subject=Group.objects.create(name="anthropic"))
    assert (picky.save_messages("Hi").text, picky.usage.get().provider) == ("Fine.", "anthropic")


async def test_models_are_bounded_and_share_their_connections(standin, monkeypatch):
    used, send = set(), transport.Transport.handle_async_request
    monkeypatch.setattr(
        transport.Transport,
        "handle_async_request",
        lambda self, request: used.add(self) or send(self, request),
    )
    monkeypatch.setattr(providers, "KEPT_MODELS", 2)
    monkeypatch.setattr(providers, "_models", {})
    keyed = [with_key(standin.model("openai"), f"key-{number}") for number in range(3)]
    providers.pool_connections(built := built_by_site("anthropic", standin.url))
    assert [(await ask(model)).text for model in keyed] == ["Fine."] * 3
    assert (len(used), list(providers._models[asyncio.get_running_loop()])) == (1, keyed[1:])
    pool = used.pop()
    assert ((await ask(built)).text, used) == ("Fine.", {pool})


async def test_a_callers_own_prompt_gets_the_same_retries_and_usage(standin):
    answer = await ask(standin.model("openai"), tools=())
    standin.script(Failure(503), [Text("As given.")])
    async for _ in answer.step.run_as_given(
        [ModelRequest.user_text_prompt("Mine")], ModelRequestParameters()
    ):
        pass
    assert (answer.step.response.text, len(answer.usage)) == ("As given.", 6)
    assert "Mine" in standin.last
    assert "You mind the shop." not in standin.last


def test_tokens_written_to_the_cache_are_reported():
    usage = RequestUsage(input_tokens=100, output_tokens=1, cache_write_tokens=30)
    response = ModelResponse([], usage=usage, model_name=MODELS["anthropic"], provider_name="anthropic")
    assert prices.reported("anthropic", "any", response).cache_write_tokens == 30


@pytest.mark.parametrize("provider", ["openai"])
def test_tokens_read_from_the_cache_are_recorded(clerk, monkeypatch):
    monkeypatch.setitem(responses.USAGE, "input_tokens_details", {"cached_tokens": 2})
    clerk.save_messages("Hi")
    assert clerk.usage.get().cache_read_tokens == 2


@pytest.mark.parametrize("provider", ["anthropic"])
def test_the_switch_for_caching_reaches_the_provider(clerk, standin, monkeypatch):
    monkeypatch.setattr(Clerk, "model_settings", {"cache": True})
    assert clerk.save_messages("Hi").text == "Fine."
    assert "cache_control" in standin.last
