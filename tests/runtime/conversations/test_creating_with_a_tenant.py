from uuid import UUID

import pytest
from django.contrib.auth.models import User

from agents_app import Agent
from agents_app.exceptions import Conflict, InvalidInput
from agents_app.mail.receiving import receive
from agents_app.models import Conversation
from agents_app.testing import drain

pytestmark = pytest.mark.django_db


class Resident(Agent):
    @classmethod
    def route_email(cls, email):
        return cls.create(f"{email.tag}:{email.sender}", tenant=email.tag).name


def stored():
    return list(Conversation.objects.order_by("pk").values_list("tenant", flat=True))


def test_sub_agents_inherit_it_whether_it_comes_first_or_later():
    Resident.create("first", tenant="acme").sub_agent(Resident, "child").sub_agent(Resident, "grandchild")
    Resident("later").sub_agent(Resident, "child").sub_agent(Resident, "grandchild")
    assert stored() == ["acme"] * 3 + [""] * 3
    Resident.create("later", tenant="globex")
    assert stored() == ["acme"] * 3 + ["globex"] * 3


def test_it_cannot_be_replaced_and_a_refusal_changes_nothing():
    for same in ("acme", " acme\n", None, ""):
        Resident.create("one", tenant=same)
    child = Resident("parent").sub_agent(Resident, "child")
    Resident.create(child.name, tenant="acme")
    for name in ("one", "parent"):
        with pytest.raises(Conflict, match="already has another tenant"):
            Resident.create(name, owner=User.objects.create(username=name), tenant="globex")
    assert stored() == ["acme", "", "acme"]
    assert not Conversation.objects.exclude(owner=None).exists()


def test_it_is_a_name_or_a_key():
    for wrong in (" ", "a\0", "x" * 256, True, 1.5, ["acme"], User(pk=1)):
        with pytest.raises(InvalidInput, match="A tenant must"):
            Resident.create("one", tenant=wrong)
    Resident.create("number", tenant=0)
    Resident.create("uuid", tenant=UUID(int=1))
    assert stored() == ["0", str(UUID(int=1))]


def test_route_email_can_set_it():
    receive(b"From: bob@example.org\nTo: resident+acme@in.example.com\n\nHello\n")
    assert Resident("acme:bob@example.org").emails.get().conversation.tenant == "acme"


def test_on_start_can_set_it():
    class Newcomer(Agent):
        def on_start(self):
            self.create(self.name, tenant=self.owner.username)

    Newcomer.create("one", owner=User.objects.create(username="acme"))
    drain()
    assert stored() == ["acme"]
