import asyncio
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, User
from django.db import connection
from django.utils import timezone, translation

from agents_app import Agent, tool
from agents_app.exceptions import LeaseLost
from agents_app.models import Conversation, Process, Usage
from agents_app.runtime.conversations import erasure
from tests.runtime.tools.conftest import Script
from tests.support.processes import until


def rows():
    models = {model._meta.concrete_model for model in apps.get_app_config("agents_app").get_models()}
    linked = {Usage: Usage.objects.exclude(conversation=None, submission=None, owner=None)}
    return {model.__name__ for model in models - {Process} if linked.get(model, model.objects).exists()}


def delete_quietly(group):
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM auth_group WHERE id = %s", [group.pk])


def left_by_a_sweep():
    Conversation.objects.exclude(name="new").update(created_at=timezone.now() - timedelta(hours=1))
    erasure.sweep_orphans()
    return set(Conversation.objects.values_list("name", flat=True))


@pytest.mark.parametrize("what", ["conversation", "owner", "subject"])
def test_deleting_erases_every_row_and_stops_the_work_and_nothing_comes_back(
    serving, gate, what, monkeypatch
):
    monkeypatch.setattr(erasure.budgets, "may_count_by_owner", lambda: False)  # The test site has one.
    refused = []

    class Doomed(Agent):
        model = Script().model

        @tool
        def linger(self):
            gate.pass_()
            try:
                self.persist_messages("late")
            except LeaseLost:
                refused.append("tool")

        def nap(self, payload):
            self.fiber.sleep("long", 3600)

    owner, subject = User.objects.create(username="ada"), Group.objects.create(name="order")
    agent = Doomed.create("c", owner=owner, subject=subject)
    agent.sub_agent(Doomed, "child").save_messages("hello")
    agent.schedule("0 9 * * *", "nap")
    agent.run_workflow("nap")
    agent.submit_messages("linger {}")
    agent.submit_messages("queued")
    gate.wait_until_reached()
    until(lambda: {"FiberStep", "ToolCall", "Usage", "ChunkBatch", "Schedule", "Message"} <= rows())
    {"conversation": agent, "owner": owner, "subject": subject}[what].delete()
    gate.open()
    until(lambda: refused)
    assert rows() == set()


def test_deleting_succeeds_while_turns_write_as_fast_as_they_can(serving):
    class Torrent(Agent):
        async def on_chat_message(self, turn):
            while True:
                await self.asubmit_messages("more")
                await self.apersist_messages("note")
                yield "word "
                await asyncio.sleep(0)

    for name in "abcdefgh":
        until(Torrent(name).submit_messages("go").chunks.exists)
        assert [Torrent(name).delete(), Torrent(name).delete()] == [True, False]
    assert rows() == set()


def test_a_subject_that_was_deleted_without_a_signal_is_noticed(echo):
    class Tenant(echo):
        @contextmanager
        def context(self):  # Its subject is there only within this.
            subject = Group.objects.create(pk=groups["tenant"].pk, name="tenant")
            yield
            delete_quietly(subject)

    groups = {name: Group.objects.create(name=name) for name in ("kept", "gone", "new", "tenant")}
    for name, group in groups.items():
        (Tenant if name == "tenant" else echo).create(name, subject=group)
        if name != "kept":
            delete_quietly(group)
    assert left_by_a_sweep() == {"kept", "new", "tenant"}


def test_a_sweep_leaves_alone_the_agents_that_this_code_lacks(echo):
    """Only their `context()` could tell whether the subject is in a tenant's database."""
    echo.create("newer", subject=(group := Group.objects.create(name="order")))
    Conversation.objects.update(agent="from-a-newer-release")
    delete_quietly(group)
    assert left_by_a_sweep() == {"newer"}


@pytest.fixture
def fussy(echo):
    class Fussy(echo):
        def context(self):
            return self.misspelt

    return Fussy


@pytest.mark.parametrize("context", [lambda agent: {}[agent.subject], lambda agent: Group.objects.get()])
def test_a_context_that_misses_its_subject_stops_neither_the_delete_nor_the_erasure(fussy, context):
    fussy.context = context
    fussy.create("c", subject=(group := Group.objects.create(name="order")))
    group.delete()
    assert rows() == set()


def test_a_conversation_that_a_sweep_cannot_judge_stays_and_holds_up_no_other(echo, fussy, caplog):
    class Plain(echo):
        def context(self):
            return translation.override(self.subject.name)

    for agent in (fussy, Plain):
        agent.create(agent.slug, subject=(group := Group.objects.create(name=agent.slug)))
        delete_quietly(group)
    assert left_by_a_sweep() == {"fussy"}
    assert "fussy/fussy" in caplog.text


def test_subjects_whose_table_only_a_tenant_can_see_are_swept_too(echo):
    @contextmanager
    def renamed(old, new):
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER TABLE {old} RENAME TO {new}")
            try:
                yield
            finally:
                cursor.execute(f"ALTER TABLE {new} RENAME TO {old}")

    class Tenant(echo):
        def context(self):
            return renamed("hidden_group", "auth_group")

    for name in ("kept", "gone"):
        Tenant.create(name, subject=(group := Group.objects.create(name=name)))
    delete_quietly(group)
    with renamed("auth_group", "hidden_group"):
        assert left_by_a_sweep() == {"kept"}
