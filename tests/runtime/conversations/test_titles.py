from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.contrib.auth.models import AnonymousUser, User
from django.db import connection

from agents_app import user_message
from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation
from agents_app.runtime.conversations import history, titles
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.testing import drain, scripted_model
from tests.site.agents import Owned, SelfService

pytestmark = pytest.mark.django_db

PICTURE = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AA", "filename": "a.png"}


def test_conversations_are_the_owners_latest_first_without_sub_agents():
    ada, bob = User.objects.create(username="ada"), User.objects.create(username="bob")
    first, second = Owned.create("first", owner=ada), Owned.create("second", owner=ada)
    Owned.create("bobs", owner=bob), Owned.create("nobodys"), SelfService.create("other", owner=ada)
    Owned.create(first.sub_agent(Owned, "child").name, owner=ada)
    first.persist_messages("Hello")
    second.set_title("Renaming does not reorder")

    listed = Owned.conversations(owner=ada).values_list("name", "title")
    assert list(listed) == [("first", "Hello"), ("second", "Renaming does not reorder")]
    assert Owned.conversations().count() == 4
    assert not Owned.conversations(owner=None)
    assert not Owned.conversations(owner=AnonymousUser())


@pytest.mark.parametrize(
    ("message", "title"),
    [
        ("  My kettle\r\n\tleaks \0", "My kettle leaks \ufffd"),
        ("word " * 10_000, "word " * 11 + "word…"),
        ({"role": "user", "parts": [PICTURE]}, "a.png"),
        (user_message("Secret", internal=True), "Later"),
        ({"role": "assistant", "parts": [{"type": "text", "text": "Welcome."}]}, "Later"),
    ],
    ids=["spaces", "long", "file", "internal", "assistant"],
)
def test_the_default_is_the_first_message_that_the_user_can_see(message, title):
    agent = Owned("c")
    assert agent.title == ""
    agent.persist_messages(message)
    with scripted_model("Done."):
        agent.submit_messages("Later")
        drain()
    assert agent.title == title


def test_a_default_goes_with_its_message_and_a_chosen_title_stays():
    agent, first = Owned("c"), user_message("My card is 4242")
    agent.persist_messages([first, "Second"])
    agent.persist_messages({**user_message("My card is hidden"), "id": first["id"]})
    assert agent.title == "My card is hidden"
    for left, row in zip(
        ["My card is hidden", ""], Conversation.objects.get().messages.order_by("-pk"), strict=True
    ):
        with change_conversation(agent) as conversation:
            history.cut(conversation, from_pk=row.pk)  # As an edit does.
        assert agent.title == left
    agent.persist_messages("Again")
    agent.clear()
    assert agent.title == ""

    agent.set_title(" Broken\nkettle ")
    agent.clear()
    agent.persist_messages("Hello")
    assert agent.title == "Broken kettle"
    agent.set_title(" ")
    assert agent.title == "Hello"


@pytest.mark.parametrize("title", [None, 7, "x" * 201])
def test_a_bad_title_is_refused(title):
    with pytest.raises(InvalidInput, match="A title m"):
        Owned("c").set_title(title)
    assert not Conversation.objects.exists()


def migrate():
    module = import_module("agents_app.migrations.0016_default_titles")
    module.give_titles(apps, SimpleNamespace(connection=connection))


def maintain():
    while titles.fill_in():
        pass


@pytest.mark.parametrize("fill_in", [migrate, maintain])
def test_conversations_of_the_release_get_titles(fill_in, monkeypatch):
    monkeypatch.setattr("agents_app.models.titles.BATCH", 2)
    for name in "abc":
        Owned(name).persist_messages([user_message("Secret", internal=True), f"First in {name}"])
    Owned.create("empty")
    Conversation.objects.update(title="", title_message=None)
    Owned("a").persist_messages("Not the first")
    Owned("b").set_title("Chosen")
    fill_in()
    Owned("empty").persist_messages("At last")
    found = Conversation.objects.order_by("name").values_list("title", flat=True)
    assert list(found) == ["First in a", "Chosen", "First in c", "At last"]


def test_an_older_agent_may_assign_to_the_newer_properties():
    agent = Owned("c")
    agent.title, agent.feedback = "Its own", []
    assert (agent.title, agent.feedback) == ("Its own", [])
