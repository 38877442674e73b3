import pytest
from django.contrib.auth.models import User
from django.db import connection

from agents_app import user_message
from agents_app.exceptions import InvalidInput
from agents_app.models import Feedback
from agents_app.runtime.worker import pruning
from agents_app.testing import drain, scripted_model
from tests.admin.shop import listing, page
from tests.site.agents import Owned


@pytest.fixture
def agent(db):
    agent = Owned.create("c", owner=User.objects.create(username="ada"))
    with scripted_model("It costs $5."):
        agent.submit_messages({**user_message("How much?"), "id": "question"})
        drain()
    agent.reply = agent.messages[-1]["id"]
    return agent


def said(agent):
    return list(agent.feedback.values_list("user__username", "rating", "comment"))


def test_each_person_has_one_opinion_of_a_reply_which_they_can_change_and_withdraw(agent):
    for user in (agent.owner, None):
        agent.give_feedback(agent.reply, "up", user=user)
        given = agent.give_feedback(agent.reply, " Down", user=user, comment=" Wrong\r\nprice.\0 ")
    assert said(agent) == [("ada", "down", "Wrong\nprice.\ufffd"), (None, "down", "Wrong\nprice.\ufffd")]
    assert given.submission == agent.submissions.get()
    assert agent.give_feedback(agent.reply, None) is None
    assert [name for name, *_ in said(agent)] == ["ada"]


def test_bad_feedback_is_refused_and_changes_nothing(agent):
    agent.give_feedback(agent.reply, "up")
    for wrong, problem in [
        ({"rating": "great"}, "'up' or 'down'"),
        ({"rating": ["up"]}, "'up' or 'down'"),
        ({"comment": "x" * 2001}, "at most 2000"),
        ({"comment": 5}, "must be a string"),
        ({"message_id": "question"}, "no such reply"),
        ({"message_id": "\0"}, "NUL"),
        ({"user": "ada"}, "saved user"),
    ]:
        with pytest.raises(InvalidInput, match=problem):
            agent.give_feedback(**{"message_id": agent.reply, "rating": "down", **wrong})
    with pytest.raises(InvalidInput, match="no such reply"):
        Owned("other").give_feedback(agent.reply, "up")
    assert said(agent) == [(None, "up", "")]


def test_it_outlives_its_turn_but_not_its_user_or_its_conversation(agent):
    bob = User.objects.create(username="bob")
    for user in (bob, None):
        agent.give_feedback(agent.reply, "up", user=user)
    agent.submissions.delete()
    bob.delete()
    assert list(Feedback.objects.values_list("user", "submission")) == [(None, None)]
    agent.delete()
    assert not Feedback.objects.exists()


def test_what_the_release_leaves_behind_is_pruned(agent):
    bob, other = User.objects.create(username="bob"), Owned.create("other")
    for user in (bob, agent.owner, None):
        agent.give_feedback(agent.reply, "up", user=user)
    Feedback.objects.create(conversation=Owned.conversations().get(name=other.name), rating="up")
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM auth_user WHERE username = 'bob'")
        cursor.execute("DELETE FROM agents_app_conversation WHERE name = 'other'")
    pruning.prune()
    assert (Feedback.objects.count(), said(agent)) == (2, [("ada", "up", ""), (None, "up", "")])


def test_the_admin_links_it_to_its_turn_and_shows_a_reply_that_is_gone(agent, admin_client):
    given = agent.give_feedback(agent.reply, "down", user=agent.owner, comment="Wrong price.")
    agent.clear()
    listed = admin_client.get(listing(Feedback), {"rating__exact": "down", "q": "ada"}).text
    assert "Wrong price." in listed
    assert f'href="{page(agent.submissions.get())}"' in listed
    assert "It costs $5." in admin_client.get(page(given)).text
    assert admin_client.post(page(agent.owner, "delete"), {"post": "yes"}).status_code == 302
    assert not Feedback.objects.exists()
