"""The site's own bearer tokens, over HTTP. tests/live/test_visitors.py has them on sockets."""

import time
from base64 import b64encode

import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.core.exceptions import PermissionDenied
from django.test import Client

from tests.live.test_access import routes
from tests.live.visitors import message
from tests.site.agents import Lobby

pytestmark = pytest.mark.django_db

ADDRESS = "/agents/lobby/ada"
BEARER = {"Authorization": "Bearer secret"}


@pytest.fixture
def user():
    user = User.objects.create_user("ada")
    user.groups.create(name="secret")
    Lobby.create("ada", owner=user)
    return user


@pytest.fixture
def client():
    return Client(enforce_csrf_checks=True)


def submit(client, query="", **options):
    url = f"{ADDRESS}/submissions{query}"
    return client.post(url, {"messages": "Hello"}, "application/json", **options).status_code


def statuses(client, headers):
    asked = [(method, f"{ADDRESS}/{route}", *body) for method, route, *body in routes().values()]
    asked += [("GET", "/agents/_conversations/lobby"), ("PATCH", "/agents/_conversations/lobby/ada", {})]
    return {
        getattr(client, method.lower())(
            url, *body, content_type="application/json", headers=headers
        ).status_code
        for method, url, *body in asked
    }


def test_every_route_takes_the_token_until_it_is_revoked(client, user):
    assert statuses(client, BEARER) == {200, 400, 404, 409}  # Each got as far as its view.
    assert submit(client, "?token=secret") == 202
    assert {turn.user for turn in Lobby("ada").submissions} == {user}
    user.groups.clear()
    assert statuses(client, BEARER) == {403}


def test_authorize_and_deactivation_still_apply(client, user):
    Lobby.create("other", owner=User.objects.create_user("other"))
    assert client.get("/agents/lobby/other/get-messages", headers=BEARER).status_code == 403
    User.objects.update(is_active=False)
    assert submit(client, headers=BEARER) == 403


def test_issued_tokens_work_beside_it(client, user):
    assert submit(client, f"?token={Lobby('ada').issue_token(user)}") == 202
    assert submit(client, f"?token={Lobby('other').issue_token(user)}") == 403


def test_a_token_is_no_way_around_csrf_for_the_cookies(client, user, monkeypatch):
    seen = []

    def authenticate(cls, request):
        seen.append((request.COOKIES, request.headers.get("Cookie"), hasattr(request, "session")))
        return getattr(request, "user", None)

    monkeypatch.setattr(Lobby, "authenticate", classmethod(authenticate))
    client.force_login(user)
    assert [submit(client), submit(client, "?token=any")] == [403, 403]
    assert seen == [({}, None, False)]


def test_what_it_may_return_and_raise(client, user, monkeypatch):
    async def authenticate(cls, request):
        if request.GET["token"] == "old":
            raise PermissionDenied("It has expired.")
        return {"user": user, "anonymous": AnonymousUser(), "pair": (user, None)}[request.GET["token"]]

    monkeypatch.setattr(Lobby, "authenticate", classmethod(authenticate))
    assert [submit(client, "?token=user"), submit(client, "?token=anonymous")] == [202, 403]
    assert client.get(f"{ADDRESS}/get-messages?token=old").json() == {"error": "It has expired."}
    assert [submit(client, "?token=a%00"), submit(client, "?token=%E2%98%83")] == [403, 403]  # Not asked.
    with pytest.raises(TypeError, match="must return a user or None, not a tuple"):
        submit(client, "?token=pair")


def test_an_older_agents_own_method_is_not_taken_for_it(client, user, monkeypatch):
    monkeypatch.setattr(Lobby, "authenticate", lambda self, request=None: user)
    assert submit(client, headers=BEARER) == 403


def test_a_files_url_holds_a_key_that_expires_and_not_the_token(client, user, monkeypatch):
    part = {"type": "file", "mediaType": "image/png"}
    part["url"] = f"data:image/png;base64,{b64encode(bytes(20_000)).decode()}"
    Lobby("ada").persist_messages([message("", parts=[part])])
    url = client.get(f"{ADDRESS}/get-messages", headers=BEARER).json()[0]["parts"][0]["url"]
    assert "secret" not in url
    assert client.get(url).getvalue() == bytes(20_000)
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert client.get(url).status_code == 403
