import subprocess
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connections, transaction

from agents_app import Agent
from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation
from chat_state import ShardStore, cleanup, create_chat_sdk_state
from chat_state.models import Entry, Erasure, Item, Shard
from tests.chat_state.conftest import Blocking
from tests.chat_state.samples import HOUR, MINUTE, SlackApart, connected, entry, let_pass
from tests.support.processes import ROOT

both_databases = pytest.mark.django_db(databases="__all__")


class StateKeeper(Agent):
    async def on_chat_message(self, turn):
        state = await connected(None)
        await state.set("seen by", self.name)
        return "Noted."


def placed(database="default"):
    return dict(Entry.objects.using(database).values_list("key", "shard__name"))


def fill(state):
    for thread in ("slack:C1:1", "telegram:7"):
        state.subscribe(thread)
        state.enqueue(thread, entry(1, MINUTE), 5)
        state.append_to_list(f"msg-history:{thread}", "hello", ttl_ms=MINUTE)


def test_threads_and_their_keys_share_a_shard(db):
    state = Blocking(name="rest")
    threads = {"slack:C1:17.5": "slack:C1", "telegram:7": "telegram:7", "lone": "lone", "": "rest"}
    keys = {
        "thread-state:slack:C1:17.5": "slack:C1",
        "channel-state:slack:C2": "slack:C2",
        "msg-history:telegram:7:3": "telegram:7",
        "transcripts:user:ann@example.com": "ann@example.com",
        "thread-state:": "rest",
        "dedupe:slack:1": "rest",
    }
    for thread in threads:
        state.acquire_lock(thread, HOUR)
    for key in keys:
        state.set(key, 1)
    assert placed() == threads | keys


def test_a_site_can_choose_the_shards(db):
    state = Blocking(shard_key=lambda id: id.split(":")[0], key_shard={"thread-state:own:1": "chosen"}.get)
    state.subscribe("slack:C1:1")
    for key in ("thread-state:own:1", "msg-history:slack:C2", "other"):
        state.append_to_list(key, 1)
    assert placed() == {
        "slack:C1:1": "slack",
        "thread-state:own:1": "chosen",
        "msg-history:slack:C2": "slack",
        "other": "default",
    }


def test_bots_never_see_each_others_state(db):
    parents = [StateKeeper("a"), StateKeeper("b"), "a", "state-keeper/a"]
    assert all(Blocking(parent).set_if_not_exists("k", str(parent)) for parent in parents)
    assert [Blocking(parent).get("k") for parent in parents] == [str(parent) for parent in parents]


def test_the_parent_is_the_current_agent_by_default(db):
    assert StateKeeper("a").save_messages("Hello").text == "Noted."
    assert Blocking(StateKeeper("a")).get("seen by") == "a"


def test_mistakes_are_named(db):
    class Nowhere(ShardStore):
        database = "nowhere"

    for options, cause in [
        ({}, "Outside an agent"),
        ({"parent": StateKeeper}, "parent"),
        ({"parent": "bot", "name": ""}, "name"),
        ({"parent": "bot", "store": dict}, "subclass of chat_state.ShardStore"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            create_chat_sdk_state(**options)
    with pytest.raises(TypeError, match="shard_key must return"):
        Blocking(shard_key=len).subscribe("t")
    with pytest.raises(ImproperlyConfigured, match="'nowhere', which is not in DATABASES"):
        Blocking(store=Nowhere).set("k", 1)


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_shards_are_kept_and_cleaned_in_the_database_that_their_store_names():
    fill(state := Blocking(store=SlackApart))
    assert [set(placed(name).values()) for name in ("default", "shards")] == [{"telegram:7"}, {"slack:C1"}]
    assert (state.get_list("msg-history:slack:C1:1"), state.queue_depth("slack:C1:1")) == (["hello"], 1)
    let_pass(MINUTE, "shards")
    cleanup.run_batch()
    assert (placed("shards"), Entry.objects.count()) == ({"slack:C1:1": "slack:C1"}, 3)


@both_databases
def test_state_goes_with_its_conversation(django_capture_on_commit_callbacks, django_user_model):
    owner = django_user_model.objects.create_user("ann")
    state = Blocking(StateKeeper.create("gone", owner=owner), store=SlackApart)
    for each in (state, Blocking(StateKeeper.create("kept"), store=SlackApart), Blocking("gone")):
        fill(each)

    with django_capture_on_commit_callbacks(execute=True):
        with transaction.atomic():
            Conversation.objects.filter(name="kept").delete()
            transaction.set_rollback(True)
        owner.delete()

    left = {
        name: set(Shard.objects.using(name).values_list("agent", "parent")) for name in ("default", "shards")
    }
    assert left == {"default": {("state-keeper", "kept"), ("", "gone")}, "shards": {("state-keeper", "kept")}}
    assert (Entry.objects.using("shards").count(), Item.objects.using("shards").count()) == (3, 2)
    fill(state)  # An adapter that outlives the conversation starts afresh.
    assert state.get_list("msg-history:slack:C1:1") == ["hello"]


@both_databases
def test_an_erasure_that_failed_is_finished_later(django_capture_on_commit_callbacks):
    def away(*args):
        raise OperationalError("The database is away.")

    fill(Blocking(StateKeeper.create("gone"), store=SlackApart))
    with connections["shards"].execute_wrapper(away), django_capture_on_commit_callbacks(execute=True):
        Conversation.objects.all().delete()
    assert (placed(), len(placed("shards"))) == ({}, 2)
    cleanup.run_batch()
    assert (placed("shards"), Erasure.objects.count()) == ({}, 0)


WITHOUT_THE_SDK = """
import sys, django
from django.conf import settings
from django.core.management import call_command

sys.modules["chat_sdk"] = None
apps = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes")] + ["agents_app", "chat_state"]
memory = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(INSTALLED_APPS=apps, DATABASES={"default": memory})
django.setup()
call_command("migrate", "chat_state")
from chat_state import create_chat_sdk_state
"""


def test_without_the_sdk_the_app_migrates_and_says_what_to_install():
    result = subprocess.run([sys.executable, "-c", WITHOUT_THE_SDK], cwd=ROOT, capture_output=True, text=True)
    assert "Applying chat_state.0001_initial... OK" in result.stdout
    assert "pip install 'django-durable-agents[messengers]'" in result.stderr.splitlines()[-1]
