import json
from base64 import b64encode

import pytest
from django.core.files.base import ContentFile
from pydantic_ai import FunctionToolset
from pydantic_ai.native_tools import WebSearchTool

from agents_app import tool
from tests.llm.clerk import Clerk, parts
from tests.llm.standins.script import Call, Failure, Search, Text

PNG = b"\x89PNG-picture"


@pytest.fixture
def painter(clerk):
    class Painter(Clerk):
        slug = "provider-painter"

        @tool
        def paint(self):
            return ContentFile(PNG, name="tea.png")

    return Painter("c")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_native_tool_is_offered_and_its_citations_become_sources(clerk, standin, monkeypatch):
    monkeypatch.setattr(Clerk, "native_tools", [WebSearchTool()])
    standin.script([Text("It is sunny.", source="https://example.com/weather")])
    (source,) = parts(clerk.save_messages("Weather?").message, "source-url")
    assert (source["url"], "web_search" in standin.last) == ("https://example.com/weather", True)
    assert clerk.save_messages("Thanks").text == "Fine."


@pytest.mark.parametrize("provider", ["anthropic"])
def test_the_providers_calls_are_stored_and_a_paused_reply_goes_on(clerk, standin, monkeypatch):
    monkeypatch.setattr(Clerk, "native_tools", [WebSearchTool()])
    standin.script(
        [Text("Looking."), Search("tea", "https://example.com/tea"), Search("cups")], [Text("Found.")]
    )
    result = clerk.save_messages("Search")
    assert (result.status, result.text) == ("completed", "Looking.\n\nFound.")
    assert [part["state"] for part in parts(result.message, "tool-")] == ["output-available", "output-error"]
    assert ("https://example.com/tea" in standin.last, "cups" in standin.last) == (True, False)


def test_each_api_takes_a_tools_picture_as_a_picture(painter, standin):
    standin.script([Call("paint")])
    assert painter.save_messages("Paint").text == "Fine."
    assert b64encode(PNG).decode() in standin.last
    assert any(kind in standin.last for kind in ('"input_image"', '"image_url"', '"image"'))
    assert painter.save_messages("Thanks").text == "Fine."


@pytest.mark.parametrize("provider", ["openai-chat"])
def test_a_model_that_refuses_the_picture_is_told_of_it_instead(painter, standin):
    standin.script([Call("paint")], *[Failure(400, "Images are not supported.")] * 2)
    result = painter.save_messages("Paint")
    assert (result.text, len(parts(result.message, "file"))) == ("Fine.", 1)
    assert b64encode(PNG).decode() not in standin.last


@pytest.mark.parametrize("provider", ["openai"])
@pytest.mark.parametrize("strict", [True, False])
def test_a_toolsets_strict_reaches_the_provider(clerk, standin, monkeypatch, strict):
    def weigh(grams: int): ...

    monkeypatch.setattr(Clerk, "toolsets", [FunctionToolset([weigh], strict=strict)])
    clerk.save_messages("Hi")
    assert [tool["strict"] for tool in json.loads(standin.last)["tools"] if tool["name"] == "weigh"] == [
        strict
    ]
