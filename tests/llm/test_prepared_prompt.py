"""The prompt that is built while the commit that starts a turn waits for the disk."""

import functools
import json
from base64 import b64encode
from dataclasses import dataclass

import pytest
from django.utils.functional import cached_property

from agents_app.llm import request, staff
from agents_app.runtime.execution import context
from agents_app.wire.staff import marked
from tests.llm.clerk import Clerk, message
from tests.llm.standins.script import Text


@dataclass
class Count:
    count: int


@pytest.fixture
def built(clerk, monkeypatch):
    """For each prompt from now on, whether a turn was running as it was built."""
    clerk.save_messages("Hello")  # The first turn builds the model.
    record, prepare = [], request.Request.prepare

    async def recording(self):
        record.append(context.current_run() is not None)
        return await prepare(self)

    monkeypatch.setattr(request.Request, "prepare", recording)
    return record


@pytest.mark.parametrize("computed", [property, functools.cached_property, cached_property])
def test_the_turn_sends_what_it_would_have_built_itself(clerk, standin, built, monkeypatch, computed):
    class Computing(Clerk):
        slug = "computing-clerk"
        model_settings = computed(lambda self: {"max_tokens": 123} if context.current_run() else {})

    def history():  # With new ids, so that nothing of it is cached.
        return [message(("user", "assistant")[i % 2], f"Message {i}") for i in range(31)]

    monkeypatch.setattr(Clerk, "model_settings", {"max_tokens": 123})
    Clerk("ahead").save_messages(history())
    ahead = standin.last
    Computing("in-turn").save_messages(history())
    assert built == [False, True]
    assert json.loads(ahead) == json.loads(standin.last)


def test_a_typed_answers_prompt_is_left_to_the_turn(clerk, standin, built, monkeypatch):
    monkeypatch.setattr(Clerk, "output_type", Count)
    standin.script([Text('{"count": 1}')])
    assert clerk.save_messages("How many?").output == Count(1)
    assert built == [True]


def test_a_prompt_that_turns_out_otherwise_is_built_again(clerk, standin, built, monkeypatch):
    async def and_then_change(self):
        monkeypatch.setattr(Clerk, "instructions", "Answer in verse.")
        return await prepare(self)

    prepare = request.Request.prepare
    monkeypatch.setattr(request.Request, "prepare", and_then_change)
    clerk.save_messages("Thanks")
    assert built == [False, True]
    assert "Answer in verse." in standin.last


def test_a_prompt_with_a_message_from_staff_is_left_to_the_turn(clerk, standin, built):
    clerk.persist_messages([marked(message("assistant", "I am here."), {"id": 1, "name": "Ada"})])
    clerk.save_messages("Thanks")
    assert built == [True]
    assert staff.INSTRUCTIONS in standin.last


def test_a_prompt_whose_files_have_to_be_loaded_is_left_to_the_turn(clerk, standin, built, settings):
    settings.AGENTS = {**settings.AGENTS, "STORAGE": "default"}
    settings.STORAGES = {"default": {"BACKEND": "django.core.files.storage.InMemoryStorage"}}
    data = b64encode(b"\x89PNG\r\n\x1a\n" + bytes(100)).decode()
    file = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{data}"}
    clerk.save_messages([message("user", "Look", file)])
    assert built == [True]
    assert data in standin.last
