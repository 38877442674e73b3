"""The sockets of visitors, and of clients with one of the site's own tokens."""

import time

import pytest
from django.contrib import auth
from django.contrib.auth.models import AnonymousUser
from django.contrib.sessions.backends.db import SessionStore
from websockets.exceptions import InvalidStatus

from agents_app.live.consumer import FORBIDDEN, RECONNECT
from tests.live.visitors import fresh, roles
from tests.site.agents import Lobby


@pytest.fixture
def page(rf, transactional_db):
    """The request for a page that shows the widget."""
    request = rf.get("/")
    request.user, request.session = AnonymousUser(), SessionStore()
    return request


def with_cookie(client, request):
    request.session.save()
    client.headers = {"Cookie": f"sessionid={request.session.session_key}"}
    return client


def test_at_sign_in_a_socket_reconnects_to_the_reply_that_is_under_way(visit, page, new_user, gate):
    agent = Lobby.for_request(page)
    client = with_cookie(visit(agent), page)
    with pytest.raises(InvalidStatus):
        client.dial(origin="https://elsewhere.example")
    tab = client.tab()
    assert not tab.call("add", 1, 2)[0]["success"]
    request_id = tab.ask(gate.prompt())
    tab.reach(3)
    assert visit(agent).dial().closed() == FORBIDDEN

    auth.login(page, user := new_user())
    assert tab.closed() == RECONNECT
    assert client.dial().closed() == FORBIDDEN  # Whoever planted or copied the old cookie gains nothing.
    tab = with_cookie(client, page).tab()
    tab.tell("stream_resume_ack", id=request_id)
    tab.reach(3)
    gate.open()
    tab.end_of(request_id)
    assert (tab.tokens, roles(agent.messages), agent.owner) == (list(range(6)), "ua", user)


def test_a_socket_from_before_a_sign_in_gets_nothing_from_after_it(visit, page, new_user):
    agent = Lobby.for_request(page)
    tab = with_cookie(visit(agent), page).tab()
    tab.turn("tokens=1")
    auth.login(page, new_user())
    agent.persist_messages("For the user only")
    assert tab.closed() == RECONNECT
    assert "For the user only" not in str(tab.frames)


def test_an_idle_socket_is_closed_once_its_visitor_signs_out(visit, page, other_web):
    tab = with_cookie(visit(Lobby.for_request(page), on=other_web), page).tab()
    auth.logout(page)
    assert tab.closed() == RECONNECT


def test_a_socket_and_a_stream_notice_that_the_sites_token_was_revoked(visit, new_user, other_web, gate):
    user = new_user()
    token = user.groups.create(name=fresh())
    client = visit(Lobby.create(fresh(), owner=user), token=token.name, on=other_web)
    tab = client.tab(origin="https://elsewhere.example")
    assert tab.call("whoami")[0]["result"] == user.username
    tab.ask(gate.prompt())
    tab.reach(3)
    stream = client.begin("GET", "chat/any/stream")
    stream.readline()

    token.delete()
    assert tab.closed() == RECONNECT
    assert client.dial().closed() == FORBIDDEN
    time.sleep(0.3)  # A stream is checked at its first event after REAUTHORIZE_SECONDS.
    gate.open()
    assert b"You may no longer read this reply." in stream.read()
