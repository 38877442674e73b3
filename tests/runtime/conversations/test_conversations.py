"""Agent classes, and the conversations that they are handles on."""

import pytest
from django.contrib.auth.models import Group, User
from django.core.exceptions import ImproperlyConfigured
from django.db.models.signals import post_save, pre_save

from agents_app import Agent
from agents_app.exceptions import Conflict, InvalidInput, NoOwner
from agents_app.models import Conversation


@pytest.mark.parametrize(
    ("name", "slug"),
    [("HelpDesk", "help-desk"), ("AIChat", "a-i-chat"), ("FAQ_BOT", "faq-bot"), ("Bot2_", "bot2")],
)
def test_the_slug_is_spelt_as_the_react_client_spells_it(local, name, slug):
    assert type(name, (Agent,), {}).slug == slug


def test_two_agents_cannot_share_a_slug(echo):
    with pytest.raises(ImproperlyConfigured, match="both called 'echo'"):
        type("Other", (Agent,), {"slug": "echo"})


def test_an_abstract_agent_is_only_a_base(local):
    base = type("Base", (Agent,), {"abstract": True})
    assert type("Real", (base,), {})("c").slug == "real"
    with pytest.raises(TypeError, match="abstract"):
        base("c")


@pytest.mark.parametrize("name", ["", "a/b", "..", None, "x" * 256])
def test_a_name_must_fit_in_an_address(echo, name):
    with pytest.raises(InvalidInput, match="name"):
        echo(name)


def test_create_is_idempotent_adopts_an_ownerless_conversation_and_never_takes_one_away(echo):
    ada, bob = User.objects.create(username="ada"), User.objects.create(username="bob")
    group = Group.objects.create(name="subject")
    echo("c").persist_messages("hi")
    with pytest.raises(NoOwner):
        _ = echo("c").owner
    for _ in range(2):
        agent = echo.create("c", owner=ada, subject=group)
    with pytest.raises(Conflict, match="another owner"):
        echo.create("c", owner=bob)
    assert (agent.owner, agent.subject, Conversation.objects.count()) == (ada, group, 1)


def test_state_starts_as_the_initial_one_is_validated_and_updates_atomically(local, background):
    class Counter(Agent):
        initial_state = {"count": 0}

        async def validate_state(self, state):
            if state["count"] < 0:
                raise ValueError("negative")

    agent = Counter("c")
    agent.state["count"] = 99
    calls = [background(agent.update_state, lambda state: {"count": state["count"] + 1}) for _ in range(12)]
    assert sorted(call.result()["count"] for call in calls) == list(range(1, 13))
    with pytest.raises(ValueError, match="negative"):
        agent.set_state({"count": -1})
    assert agent.state == {"count": 12}


def test_rows_load_what_they_lack_from_the_primary(echo, settings):
    class Replicas:
        def db_for_read(self, model, **hints):
            return "out of date" if model._meta.app_label == "agents_app" else None

    settings.DATABASE_ROUTERS = [Replicas()]
    submission = echo("c").submit_messages("hi")
    assert submission.claimable_at
    assert submission.wait().status == "completed"
    submission.refresh_from_db()
    assert (submission.status, submission.conversation.name) == ("completed", "c")


@pytest.mark.parametrize("signal", [pre_save, post_save], ids=["pre_save", "post_save"])
def test_a_site_that_listens_hears_of_a_new_conversation(echo, signal):
    def listen(instance, **kwargs):
        names.append(instance.name)

    names = []
    signal.connect(listen, sender=Conversation)
    try:
        echo.create("new")
    finally:
        signal.disconnect(listen, sender=Conversation)
    assert names == ["new"]
