import pytest

from agents_app import Agent, tool
from agents_app.wire.messages import text_of


@pytest.fixture
def sam(django_user_model):
    return django_user_model.objects.create(username="sam", first_name="Sam", last_name="Lee", is_staff=True)


@pytest.fixture
def ada(django_user_model):
    return django_user_model.objects.create(username="ada")


@pytest.fixture
def support(db, settings, ada):
    settings.AGENTS = {**settings.AGENTS, "MAIL_DOMAIN": "in.example.com"}

    class Support(Agent):
        slug = "helpdesk"
        model = "test"
        from_email = "Desk <desk@in.example.com>"

        @classmethod
        def route_email(cls, email):
            return email.tag

        def authorize(self, user, action):
            return user.is_staff or super().authorize(user, action)

        @tool(allow_untrusted=True, idempotent=True)
        def call_a_person(self, why: str) -> str:
            self.hand_over(reason=why)
            return "A colleague will answer here."

        @tool(atomic=True)
        def stumble(self) -> str:
            self.hand_over()
            raise ValueError("It is rolled back.")

        @tool(needs_approval=True, atomic=True)
        def refund(self) -> int:
            return self.update_state(lambda count: (count or 0) + 1)

    return Support.create("one", owner=ada)


def said(agent):
    """Each message's text, after its author's name or its role."""
    return [
        f"{m.get('metadata', {}).get('staffMember', {}).get('name', m['role'])}: {text_of(m)}"
        for m in agent.messages
    ]
