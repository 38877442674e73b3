"""The `MODEL` setting, and what a server says at start-up when it is wrong. Nothing here sends a request."""

import sys

import pytest
from django.core.exceptions import ImproperlyConfigured
from pydantic_ai.models.test import TestModel

from agents_app.checks import refuse_to_start_on_errors
from agents_app.llm.providers import build_model, get_model
from agents_app.runtime.definitions import agents
from tests.llm.clerk import Clerk


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC", "OLLAMA"):
        for suffix in ("API_KEY", "AUTH_TOKEN", "BASE_URL"):
            monkeypatch.delenv(f"{provider}_{suffix}", raising=False)


@pytest.fixture
def start_with(monkeypatch):
    def start(model):
        monkeypatch.setattr(agents, "classes", {Clerk.slug: Clerk})
        monkeypatch.setattr(Clerk, "model", model)
        refuse_to_start_on_errors()

    return start


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("openai:gpt-5", "OPENAI_API_KEY"),
        ("anthropic:claude-sonnet-4-5", "ANTHROPIC_API_KEY"),
        ("opnai:gpt-5", "Unknown provider: opnai"),
        ("opnai:gpt-5@http://127.0.0.1:1/v1", "Unknown provider: opnai"),
        ("gpt-5", "Name its provider"),
        ("openai-chat:local@localhost:8080/v1", "must start with http://"),
        ("openai:", "No model is chosen"),
        (None, "No model is chosen"),
    ],
)
def test_a_wrong_choice_stops_the_start(start_with, model, advice):
    with pytest.raises(ImproperlyConfigured, match=advice):
        start_with(model)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_an_empty_key_is_a_missing_one(start_with, monkeypatch, provider):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "")
    with pytest.raises(ImproperlyConfigured, match=f"{provider.upper()}_API_KEY"):
        start_with(f"{provider}:some-model")


@pytest.mark.parametrize(("provider", "extra"), [("anthropic", "anthropic"), ("ollama", "openai")])
def test_a_missing_sdk_names_the_extra(start_with, monkeypatch, provider, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, f"pydantic_ai.providers.{provider}", raising=False)
    with pytest.raises(ImproperlyConfigured, match=rf"pip install 'django-durable-agents\[{extra}\]'"):
        start_with(f"{provider}:some-model")


def test_a_compatible_address_needs_no_key():
    model = build_model(" OpenAI-Chat:org/Model:q4@http://127.0.0.1:1/v1 ")
    assert (model.model_name, model.base_url) == ("org/Model:q4", "http://127.0.0.1:1/v1/")


@pytest.mark.parametrize("provider", ["azure", "litellm"])
def test_an_address_reaches_providers_that_have_their_own_name_for_it(provider, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "only-for-tests")
    assert build_model(f"{provider}:gpt-5@http://127.0.0.1:1/v1").base_url == "http://127.0.0.1:1/v1/"


async def test_a_function_is_asked_once():
    assert get_model(TestModel) is get_model(TestModel)
