"""The window, pinned messages and summaries."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from agents_app import Agent, Budget, user_message
from agents_app.live.reading import read_update
from agents_app.models import Conversation, Message
from agents_app.runtime.conversations import history
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.testing import drain, replay_with_crashes, scripted_model
from tests.llm.clerk import message

NOTE = {**user_message("On the gold plan.", internal=True), "id": "plan"}


class Talker(Agent):
    model = "test"
    history_window = 40


class Rememberer(Talker):
    compact_after = 100


def exchanges(count, length=0):
    return [
        message(role, f"{role} {number}".ljust(length, "."), id=f"{role}-{number}")
        for number in range(count)
        for role in ("user", "assistant")
    ]


def say(agent, text="Hi", **options):
    with scripted_model("Yes.", **options) as model:
        agent.submit_messages(text)
        drain()
    return model


def summary():
    return (Conversation.objects.get().summary or {}).get("text")


@pytest.fixture
def long(db):
    (agent := Rememberer("c")).persist_messages([NOTE, *exchanges(5, length=50)])
    return agent


def test_prompts_start_alike_for_many_turns_and_keep_what_is_pinned(db):
    talker = Talker("c")
    talker.persist_messages([message("system", "Be brief."), NOTE])
    say(talker, user_message("Go on.", internal=True))
    talker.persist_messages(exchanges(20))
    prompts = [say(talker).prompts[0] for _ in range(8)]
    assert [prompt.texts[1] for prompt in prompts] == ["user 6"] * 6 + ["user 12"] * 2
    for prompt in prompts:
        assert [part.content for part in prompt.messages[0].parts[:2]] == ["Be brief.", "On the gold plan."]
        assert len(prompt.texts) <= 41
        assert "Go on." not in prompt.texts


def test_notes_that_the_first_release_stored_are_pinned_by_the_migration(db):
    Talker("c").persist_messages([NOTE, user_message("Go on.", internal=True), *exchanges(1)])
    Message.objects.update(is_note=False)
    migration = import_module("agents_app.migrations.0010_long_conversations")
    migration.mark_notes(apps, SimpleNamespace(connection=connection))
    assert Message.objects.filter(is_note=True).history() == [NOTE]


def test_the_summary_takes_the_place_of_older_messages_only_in_the_prompt(long):
    [asked] = say(long, summary="SUMMARY").summary_prompts
    assert "user 0" in asked.texts[0]
    assert "gold" not in asked.texts[0]
    model = say(long)
    note, summarised, *rest = model.prompts[0].texts
    assert (note, summarised.splitlines()[-1]) == ("On the gold plan.", "SUMMARY")
    assert [text[:6] for text in rest] == ["user 4", "assist", "Hi", "Yes.", "Hi"]
    assert (model.summary_prompts, len(long.messages), long.usage.count()) == ([], 15, 3)
    assert "SUMMARY" not in str([long.messages, *long.submissions.values(), *long.fibers.values()])


def test_no_client_gets_the_summary_even_if_the_site_stores_the_prompt(long, monkeypatch):
    say(long, summary="SUMMARY")
    monkeypatch.setattr(
        Rememberer, "get_instructions", lambda self, turn: self.persist_messages(turn.messages)
    )
    say(long, summary="SUMMARY")
    assert "SUMMARY" in str(long.messages)
    sent = read_update(long._address, None, last=None, in_full=True, for_widget=True)
    assert "user 0" in str(sent)
    assert "SUMMARY" not in str([sent, long.submissions.last().chunk_bodies()])


def test_short_messages_are_summarised_before_they_leave_the_window(db, monkeypatch):
    monkeypatch.setattr(Rememberer, "compact_after", 60_000)
    (agent := Rememberer("c")).persist_messages(exchanges(14))
    assert [len(say(agent).summary_prompts) for _ in range(3)] == [0, 1, 0]


def test_a_backlog_is_summarised_in_parts_and_a_crash_repeats_at_most_one(db):
    def scenario():
        (agent := Rememberer("c")).persist_messages(exchanges(2, length=12_000))
        model = say(agent, summary=lambda prompt: "Second" if "First" in prompt.texts[0] else "First")
        assert (summary(), agent.fibers.get().status) == ("Second", "completed")
        assert len(model.summary_prompts) <= 3

    replay_with_crashes(scenario)


def cut(agent):
    with change_conversation(agent) as conversation:
        history.cut(conversation, from_pk=conversation.messages.get(message_id="user-1").pk)


def edit(agent):
    agent.persist_messages(message("user", "Redacted.", id="user-0"))


@pytest.mark.parametrize("change", [Agent.clear, cut, edit])
def test_a_change_to_what_was_summarised_deletes_the_summary(long, change):
    say(long)
    long.persist_messages({**user_message("On the free plan.", internal=True), "id": "plan"})
    assert summary()
    change(long)
    assert summary() is None


@pytest.mark.parametrize("change", [Agent.clear, cut, edit])
def test_a_change_while_it_is_made_discards_the_summary(long, change):
    assert say(long, summary=lambda prompt: change(long) or "Stale.").summary_prompts
    assert summary() is None


def test_erasure_while_it_is_made_leaves_nothing(long):
    assert say(long, summary=lambda prompt: Conversation.objects.all().delete() and "Stale.").summary_prompts
    assert not Conversation.objects.exists()


def test_no_summary_is_made_over_budget(long, monkeypatch):
    monkeypatch.setattr(Rememberer, "budget", Budget(tokens=1))
    assert (say(long).summary_prompts, long.fibers.get().status) == ([], "completed")


def test_a_summary_that_fails_is_tried_after_the_next_turn(long):
    with pytest.raises(RuntimeError):
        say(long, summary=RuntimeError())
    say(long, summary="At last.")
    assert summary() == "At last."
