"""Subjects in a database of their own. "shards" stands for a tenant's."""

from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from threading import local

import pytest
from django.contrib.auth.models import Group, User
from django.db import connections, transaction
from django.utils import timezone

from agents_app import Agent
from agents_app.exceptions import Conflict
from agents_app.models import Conversation
from agents_app.runtime.conversations import erasure

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "shards"])

active = ContextVar("tenant", default=None)


class ByTenant:
    def db_for_read(self, model, **hints):
        return active.get() if model is Group else None

    db_for_write = db_for_read


class WithReplica:
    def db_for_read(self, model, **hints):
        return "shards" if model is Group else None

    def db_for_write(self, model, **hints):
        return "default"


@pytest.fixture
def theirs(local):
    return Group.objects.using("shards").create(pk=7, name="theirs")


@pytest.fixture
def ours(local):
    """It has the same primary key."""
    return Group.objects.create(pk=7, name="ours")


def delete_quietly(group):
    with connections[group._state.db].cursor() as cursor:
        cursor.execute("DELETE FROM auth_group WHERE id = %s", [group.pk])


def names():
    return set(Conversation.objects.values_list("name", flat=True))


def left_by_a_sweep():
    long_ago = timezone.now() - timedelta(hours=1)
    Conversation.objects.update(created_at=long_ago, updated_at=long_ago)
    erasure.sweep_orphans()
    return names()


def as_the_first_release_stored_them():
    Conversation.objects.update(subject_database="")


def test_a_conversation_lasts_exactly_as_long_as_its_subject_in_another_database(echo, theirs):
    echo.create("c", subject=theirs)
    assert left_by_a_sweep() == {"c"}
    delete_quietly(theirs)
    Group.objects.create(pk=7, name="a namesake")
    assert left_by_a_sweep() == set()


async def test_the_subject_is_never_another_databases_row_with_the_same_key(echo, theirs, ours):
    agent = await echo.acreate("c", subject=theirs)
    assert (await agent.asubject()).name == "theirs"
    with pytest.raises(Conflict):
        await echo.acreate("c", subject=ours)


def test_deleting_a_subject_erases_only_its_own_conversations_and_only_once_committed(echo, theirs, ours):
    echo.create("theirs", subject=theirs)
    echo.create("ours", subject=ours)
    ours.delete()
    with transaction.atomic(using="shards"):
        Group.objects.using("shards").delete()
        transaction.set_rollback(True, using="shards")
    assert names() == {"theirs"}
    theirs.delete()
    assert names() == set()


def test_a_subject_that_was_read_from_a_replica_is_looked_up_in_its_primary(echo, theirs, ours, settings):
    settings.DATABASE_ROUTERS = [WithReplica()]
    assert echo.create("c", subject=Group.objects.get()).subject.name == "ours"


def test_an_old_conversation_is_spared_while_its_new_subject_may_be_uncommitted(echo, background):
    echo.create("c")
    left_by_a_sweep()
    with transaction.atomic(using="shards"):
        echo.create("c", subject=Group.objects.using("shards").create(name="new"))
        background(erasure.sweep_orphans).result()
    assert names() == {"c"}


def test_a_subject_whose_database_is_no_longer_configured_is_not_taken_for_gone(echo, theirs, caplog):
    echo.create("c", subject=theirs)
    Conversation.objects.update(subject_database="renamed")
    assert (left_by_a_sweep(), "echo/c" in caplog.text) == ({"c"}, True)


@pytest.mark.parametrize(
    "find_tenant",
    [lambda agent: agent.owner, lambda agent: User.objects.get(), lambda agent: User.objects.first().email],
)
def test_nor_is_one_whose_tenant_could_not_be_activated(echo, ours, find_tenant):
    """A tenant's schema may hold a row with the same key, which only `context()` could have found."""

    class Lost(echo):
        context = find_tenant

    Lost.create("c", subject=ours)
    ours.delete()
    assert left_by_a_sweep() == {"c"}


def test_a_subject_with_no_recorded_database_is_read_through_the_router(echo, theirs, ours, settings):
    settings.DATABASE_ROUTERS = [ByTenant()]

    class Routed(echo):
        @contextmanager
        def context(self):
            token = active.set("shards")
            yield
            active.reset(token)

        def on_chat_message(self, turn):
            return self.subject.name

    Routed.create("c", subject=theirs)
    as_the_first_release_stored_them()
    assert Routed("c").save_messages("hi").text == "theirs"


def test_and_is_never_taken_for_gone_until_its_database_is_known(echo, theirs, ours, caplog):
    echo.create("c", subject=theirs)
    as_the_first_release_stored_them()
    ours.delete()
    assert (left_by_a_sweep(), "echo/c" in caplog.text) == ({"c"}, True)
    echo.create("c", subject=theirs)
    theirs.delete()
    assert names() == set()


def test_with_only_one_database_there_is_no_such_doubt(echo, ours, monkeypatch):
    echo.create("c", subject=ours)
    as_the_first_release_stored_them()
    delete_quietly(ours)
    with monkeypatch.context() as patch:
        patch.delitem(connections.settings, "shards")
        assert left_by_a_sweep() == set()


def test_async_variants_run_within_the_context(serving):
    on_thread, seen = local(), []

    class Hosted(Agent):
        @contextmanager
        def context(self):
            outer, on_thread.tenant = getattr(on_thread, "tenant", None), self.name
            yield
            on_thread.tenant = outer

        async def on_chat_message(self, turn):
            await self.aupdate_state(lambda state: seen.append(getattr(on_thread, "tenant", None)))

    Hosted("acme").save_messages("hi")
    assert seen == ["acme"]
