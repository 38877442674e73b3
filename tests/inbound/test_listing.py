"""The JSON routes for the list of conversations, pages of history, and feedback."""

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from agents_app import Agent, user_message
from agents_app.models import Conversation, RateCount
from agents_app.runtime.conversations import limits
from agents_app.runtime.worker import pruning
from tests.site.agents import Owned

LIST = "/agents/_conversations/listed"
CSRF = "a" * 32
REPLY = {"id": "reply", "role": "assistant", "parts": [{"type": "text", "text": "Hi."}]}


class Listed(Agent):
    client_can_create = client_can_delete = True
    allow_feedback = True
    refused = ()

    @classmethod
    def authenticate(cls, request):
        return User.objects.filter(username=request.headers["Authorization"].removeprefix("Bearer ")).first()

    def authorize(self, user, action):
        return action not in self.refused and self.name != "hidden" and super().authorize(user, action)


class Browser(Client):
    def __init__(self, user=None):
        super().__init__(enforce_csrf_checks=True, headers={"X-CSRFToken": CSRF})
        self.cookies["csrftoken"], self.user = CSRF, user
        if user:
            self.force_login(user)

    def send(self, method, path="", headers=None, **body):
        return getattr(self, method)(LIST + path, body, content_type="application/json", headers=headers)

    def names(self):
        return [each["name"] for each in self.get(LIST).json()["conversations"]]


@pytest.fixture
def ada(db, monkeypatch):
    monkeypatch.setattr(limits, "this_minute", lambda: 100)
    return Browser(User.objects.create(username="ada"))


@pytest.fixture
def agent(ada):
    agent = Listed.create("mine", owner=ada.user)
    agent.persist_messages(["Hello", REPLY])
    return agent


def test_a_new_chat_gets_the_tenant_that_the_site_names(ada, monkeypatch):
    monkeypatch.setattr(Listed, "get_client_tenant", lambda self, request: request.get_host())
    ada.send("post")
    assert Conversation.objects.get().tenant == "testserver"


def test_a_chat_is_made_renamed_and_deleted(ada):
    made = ada.send("post")
    new = made.json()
    assert (made.status_code, Listed(new["name"]).owner) == (201, ada.user)
    assert new["url"] == f"/agents/listed/{new['name']}"
    assert ada.get(LIST).json() == {"conversations": [new], "next": None, "can_create": True}
    path = f"/{new['name']}"
    assert ada.send("patch", path, title=" Kettle\n").json() == {**new, "title": "Kettle"}
    assert [ada.send("patch", path, **body).status_code for body in ({}, {"title": "x" * 201})] == [400, 400]
    assert Listed(new["name"]).title == "Kettle"
    assert [ada.send("delete", path).status_code for _ in range(2)] == [204, 404]
    assert ada.send("patch", path, title="Back").status_code == 404
    assert not Conversation.objects.exists()


def test_pages_skip_nothing_while_the_list_changes(ada):
    for name in ["a", "b", "hidden", "c", "d", "e"]:
        Listed.create(name, owner=ada.user)
    Conversation.objects.update(updated_at=timezone.now())
    pages, query = [], {"limit": 2, "before": ""}
    while query["before"] is not None:
        page = ada.get(LIST, query).json()
        pages.append([each["name"] for each in page["conversations"]])
        query["before"] = page["next"]
        Listed("d").delete()
    assert pages == [["e", "d"], ["c"], ["b", "a"]]
    for wrong in [{"limit": 0}, {"limit": 101}, {"limit": "²"}, {"before": "a"}, {"before": "\0:é"}]:
        assert next(iter(wrong)) in ada.get(LIST, wrong).json()["error"]


def test_others_get_nothing(ada, agent):
    bob, token = Browser(User.objects.create(username="bob")), agent.issue_token(ada.user)
    assert bob.names() == []
    assert Browser().get(LIST).status_code == Client().get(LIST, {"token": token}).status_code == 403
    assert Browser().send("post").status_code == 403
    writes = [("patch", "/mine"), ("delete", "/mine"), ("post", "/mine/feedback")]
    body = {"title": "Taken", "message_id": "reply", "rating": "up"}
    for client in (bob, Browser()):
        assert {client.send(*write, **body).status_code for write in writes} == {403}
        assert client.get(f"{LIST}/mine/feedback").status_code == 403
    forged = {"X-CSRFToken": "b" * 32}
    assert {ada.send(*write, forged, **body).status_code for write in [*writes, ("post", "")]} == {403}
    assert (ada.names(), agent.title, agent.feedback.count()) == (["mine"], "Hello", 0)


@pytest.mark.parametrize(
    ("action", "method", "path", "flag"),
    [
        ("create", "post", "", "can_create"),
        ("rename", "patch", "/mine", "can_rename"),
        ("delete", "delete", "/mine", "can_delete"),
        ("feedback", "post", "/mine/feedback", "can_give"),
    ],
)
def test_each_is_subject_to_authorize(ada, agent, monkeypatch, action, method, path, flag):
    monkeypatch.setattr(Listed, "refused", [action])
    assert ada.send(method, path, title="New", message_id="reply", rating="up").status_code == 403
    page = ada.get(LIST).json()
    flags = {**page, **page["conversations"][0], **ada.get(f"{LIST}/mine/feedback").json()}
    assert [name for name, value in flags.items() if value is False] == [flag]


def test_an_agent_that_has_not_opted_in_allows_no_new_chat_deletion_or_feedback(ada):
    Owned.create("mine", owner=ada.user).persist_messages(REPLY)
    route = "/agents/_conversations/owned"
    responses = [ada.post(route), ada.delete(f"{route}/mine"), ada.get(f"{route}/mine/feedback")]
    assert [response.status_code for response in responses] == [403] * 3


def test_an_older_agent_that_allows_everything_gains_no_deletion(ada):
    class Older(Agent):
        client_can_create = True

        def authorize(self, user, action):
            return True

    Older.create("mine", owner=ada.user)
    route = "/agents/_conversations/older"
    assert ada.get(route).json()["conversations"][0]["can_delete"] is False
    assert (ada.delete(f"{route}/mine").status_code, Conversation.objects.count()) == (403, 1)


def test_new_chats_are_limited_even_if_they_are_deleted(ada, settings, monkeypatch):
    settings.AGENTS = {**settings.AGENTS, "MAX_NEW_CHATS_PER_MINUTE": 2}
    for _ in range(2):
        assert ada.send("delete", f"/{ada.send('post').json()['name']}").status_code == 204
    refused = ada.send("post")
    assert (refused.status_code, refused["Retry-After"], ada.names()) == (429, "60", [])
    assert Browser(User.objects.create(username="bob")).send("post").status_code == 201
    monkeypatch.setattr(limits, "this_minute", lambda: 102)
    assert ada.send("post").status_code == 201
    pruning.prune()
    assert RateCount.objects.count() == 1


def test_only_deleting_chats_with_recent_sends_is_limited(ada, settings):
    settings.AGENTS = {**settings.AGENTS, "MAX_NEW_CHATS_PER_MINUTE": 1}
    for name in "abc":
        Listed.create(name, owner=ada.user)
    for name in "ab":
        Listed(name).submit_messages("Hello")
        Listed(name).submissions.update(typed=True)
    assert [ada.send("delete", f"/{name}").status_code for name in "abc"] == [204, 429, 204]


def test_feedback_is_given_read_back_and_withdrawn(ada, agent):
    def read():
        return ada.get(f"{LIST}/mine/feedback").json()["feedback"]

    agent.give_feedback("reply", "up", user=User.objects.create(username="staff"), comment="Not for Ada.")
    said = {"message_id": "reply", "rating": "down", "comment": "Wrong."}
    assert [ada.send("post", "/mine/feedback", **said).json()] == read() == [said]
    assert ada.send("post", "/mine/feedback", message_id="reply").status_code == 400
    with_token = Client(
        enforce_csrf_checks=True, headers={"Authorization": f"Bearer {agent.issue_token(ada.user)}"}
    )
    with_token.post(f"{LIST}/mine/feedback", {**said, "rating": None}, content_type="application/json")
    assert (read(), agent.feedback.count()) == ([], 1)


def test_a_sites_own_token_needs_no_csrf_token(ada, agent):
    app = Browser()
    app.defaults.update(HTTP_AUTHORIZATION="Bearer ada", HTTP_X_CSRFTOKEN="")
    new = app.send("post").json()["name"]
    assert app.names() == [new, "mine"]
    assert app.send("post", "/mine/feedback", message_id="reply", rating="up").status_code == 200
    assert agent.feedback.get().user == ada.user
    assert (app.send("delete", f"/{new}").status_code, ada.names()) == (204, ["mine"])
    assert app.get(LIST, headers={"Authorization": "Bearer nobody"}).status_code == 403
    assert app.get(f"{LIST}x").status_code == 400


def test_a_visitors_chats_and_feedback_are_their_own_and_follow_them_at_sign_in(ada, settings, monkeypatch):
    settings.AGENTS = {**settings.AGENTS, "MAX_NEW_CHATS_PER_MINUTE": 1}
    monkeypatch.setattr(Listed, "allow_visitors", True)
    visitor, other = Browser(), Browser()
    for each in (visitor, other):
        each.get("/chat/listed")
    name = visitor.send("post").json()["name"]
    Listed(name).persist_messages(REPLY)
    said = {"message_id": "reply", "rating": "up", "comment": ""}
    assert [each.send("post", f"/{name}/feedback", **said).status_code for each in (visitor, other)] == [
        200,
        403,
    ]
    assert (visitor.names(), other.names(), other.send("delete", f"/{name}").status_code) == ([name], [], 403)
    assert [each.send("post").status_code for each in (visitor, other)] == [429, 201]
    visitor.force_login(ada.user)
    assert (ada.names(), ada.get(f"{LIST}/{name}/feedback").json()["feedback"]) == ([name], [said])


def test_the_history_is_read_in_pages_and_its_plain_form_stays(ada):
    agent, route = Listed.create("long", owner=ada.user), "/agents/listed/long/get-messages"
    assert ada.get(route, {"limit": 2}).json() == {"messages": [], "next": None}
    for number in range(4):
        agent.persist_messages([{**user_message("Hi"), "id": str(number)}, user_message("", internal=True)])
    agent.submit_messages({**user_message("Hi"), "id": "queued"})
    agent.submissions.update(typed=True)
    pages, query = [], {"limit": 2}
    while query.get("before", True):
        page = ada.get(route, query).json()
        pages.append([message["id"] for message in page["messages"]])
        query["before"] = page["next"]
    assert pages == [["2", "3", "queued"], ["0", "1"]]
    assert [message["id"] for message in ada.get(route).json()] == ["0", "1", "2", "3", "queued"]
    assert ada.get(route, {"limit": "all"}).status_code == 400
