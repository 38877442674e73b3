"""Who may do what, by every frame and every route."""

import json
from datetime import timedelta
from uuid import uuid1

import pytest
from django.contrib.auth.models import AnonymousUser, Group, Permission
from django.contrib.sessions.models import Session
from websockets.exceptions import InvalidStatus

from agents_app import urls
from agents_app.exceptions import InvalidInput
from agents_app.live.consumer import FORBIDDEN, RECONNECT
from agents_app.live.identity import Identity
from agents_app.models import Conversation, ToolCall
from agents_app.models.conversation import Address
from tests.live.visitors import chat_frame, fresh, message, roles, texts
from tests.site.agents import Owned, Permitted, ProbeChat, SelfService
from tests.support.deployment import session_cookie
from tests.support.processes import until


def routes(submission_id="any"):
    body = {"messages": [message("Hello")]}
    return {
        "history": ("GET", "get-messages"),
        "chat": ("POST", "chat", body),
        "resume": ("GET", "chat/any/stream"),
        "submit": ("POST", "submissions", body),
        "submission": ("GET", f"submissions/{submission_id}"),
        "cancel": ("POST", f"submissions/{submission_id}/cancel"),
        "history under a path": ("GET", "some/path/get-messages"),
        "the widget's history": ("GET", "get-messages?widget=1"),
    }


def frames(request_id="any", call_id="any"):
    return {
        "send": chat_frame(message("Hello")),
        "regenerate": chat_frame(trigger="regenerate-message"),
        "cancel": {"type": "cf_agent_chat_request_cancel", "id": request_id},
        "clear": {"type": "cf_agent_chat_clear"},
        "set messages": {"type": "cf_agent_chat_messages", "messages": [message("Hello")]},
        "probe": {"type": "cf_agent_stream_resume_request", "probeId": "any"},
        "ack": {"type": "cf_agent_stream_resume_ack", "id": request_id},
        "approve": {"type": "cf_agent_tool_approval", "toolCallId": call_id, "approved": True},
        "result": {"type": "cf_agent_tool_result", "toolCallId": call_id, "output": "forged"},
        "state": {"type": "cf_agent_state", "state": {"count": 7}},
        "rpc": {"type": "rpc", "id": "any", "method": "add", "args": [1, 2]},
    }


def statuses(visitor, **ids):
    return {visitor.request(*route).status for route in routes(**ids).values()}


def exists(agent):
    return Conversation.objects.filter(name=agent.name).exists()


def allow(user, codename):
    user.user_permissions.add(Permission.objects.get(codename=codename))
    return user


def test_these_tests_know_every_route():
    assert {route.name for route in urls.under_a_conversation} - {None, "request"} <= routes().keys()


@pytest.mark.parametrize("signed_in", [False, True])
def test_a_stranger_gets_nothing_by_any_route_or_socket(visit, new_user, signed_in):
    agent = SelfService.create(fresh(), owner=new_user())
    agent.persist_messages("a secret")
    stranger = visit(agent, new_user() if signed_in else None)

    assert statuses(stranger) == {403}
    assert stranger.get("anything-else").status == 404
    tab = stranger.dial()
    assert tab.closed() == FORBIDDEN
    assert tab.frames == [{"type": "cf_agent_error", "error": "You may not read here."}]
    assert texts(agent.messages) == ["a secret"]


def test_a_conversation_without_an_owner_is_nobodys(visit, new_user):
    agent = SelfService(fresh())
    agent.persist_messages("a secret")
    assert statuses(visit(agent, new_user(is_superuser=True))) == {403}


@pytest.mark.parametrize(
    ("agent_class", "name"), [(Owned, fresh), (SelfService, lambda: "customer-42"), (SelfService, uuid1)]
)
def test_nobody_can_claim_a_name_before_the_server_does(visit, new_user, agent_class, name):
    agent = agent_class(name())
    visitor = visit(agent, new_user())
    assert statuses(visitor) == {403}
    assert visitor.dial().closed() == FORBIDDEN
    assert not exists(agent)


@pytest.mark.parametrize("way", ["send", "set messages", "rpc", "chat", "submit"])
def test_a_client_that_may_create_owns_what_it_creates(visit, new_user, way):
    agent, user = SelfService(fresh()), new_user()
    visitor = visit(agent, user)
    if way in frames():
        tab = visitor.tab()
        tab.send(frames()[way])
        tab.probe()
    else:
        visitor.request(*routes()[way])
    assert agent.owner == user
    assert user.agent_conversations.get().tenant == "127.0.0.1"


def test_reads_and_refused_requests_create_no_row(visit, new_user):
    agent = SelfService(fresh())
    visitor = visit(agent, new_user())
    tab = visitor.tab()
    empty = message(" ")

    for name in ("history", "resume", "submission", "cancel"):
        assert visitor.request(*routes()[name]).status in (200, 204, 404)
    assert visitor.post("chat", {"messages": [empty]}).status == 400
    for name in ("cancel", "clear", "probe", "ack", "approve", "result", "state"):
        tab.send(frames()[name])
    tab.tell("chat_messages", messages=[empty])
    assert tab.turn(empty)["error"]
    assert not tab.call("missing")[0]["success"]
    assert not exists(agent)


def test_a_rejected_state_creates_no_row(visit):
    agent = ProbeChat(fresh())
    tab = visit(agent).tab()
    tab.tell("state", state={"count": -1})
    tab.expect("state_error")
    assert not exists(agent)


def test_watching_a_free_name_shows_nothing_of_what_another_makes_under_it(visit, new_user):
    agent = SelfService(fresh())
    watcher = visit(agent, new_user()).tab()
    visit(agent, new_user()).tab().turn("a secret")
    assert watcher.closed() == RECONNECT
    assert not watcher.chunks
    assert "a secret" not in json.dumps(watcher.frames)


def test_ids_from_another_conversation_reach_nothing(visit, new_user, gate):
    victim = Owned.create(fresh(), owner=new_user())
    owner = visit(victim, victim.owner).tab()
    owner.turn("tool=deploy")
    running = owner.ask(gate.prompt())
    owner.reach(3)
    call = victim.approvals.get()
    own = Owned.create(fresh(), owner=new_user())
    visitor = visit(own, own.owner)
    tab = visitor.tab()

    for name in ("cancel", "ack", "approve", "result"):
        tab.send(frames(running, call.call_id)[name])
    tab.probe()

    assert not tab.chunks
    assert visitor.request(*routes(running)["submission"]).status == 404
    assert visitor.request(*routes(running)["cancel"]).status == 404
    assert victim.approvals.get() == call
    assert victim.inspect_submission(running).status == "running"


def test_someone_who_may_only_look_on_cannot_steer(visit, new_user, gate):
    agent = Permitted.create(fresh(), owner=allow(new_user(), "view_group"))
    owner = visit(agent, agent.owner).tab()
    owner.turn("tool=locate")
    running = owner.ask(gate.prompt())
    owner.reach(3)
    call, before = ToolCall.objects.get(conversation__name=agent.name), agent.messages
    onlooker = visit(agent, new_user(is_staff=True))
    tab = onlooker.tab()

    for name in ("send", "regenerate", "cancel", "clear", "set messages", "result", "state", "rpc"):
        tab.send(frames(running, call.call_id)[name])
        tab.until(lambda frame: frame.get("error"))
    for name in ("chat", "submit", "cancel"):
        assert onlooker.request(*routes(running)[name]).status == 403

    assert (agent.messages, agent.state) == (before, {"count": 0})
    assert [turn.status for turn in agent.submissions] == ["completed", "running"]
    assert ToolCall.objects.get(pk=call.pk).status == "needs_result"


def test_cutting_history_needs_the_right_to_edit(visit, new_user):
    agent = Permitted.create(fresh(), owner=allow(new_user(), "view_group"))
    visitor = visit(agent, agent.owner)
    tab = visitor.tab()
    tab.turn("Hello")
    before = agent.messages
    edited = message("Goodbye", id=before[0]["id"])

    assert tab.turn(before[0], trigger="regenerate-message")["body"] == "You may not edit here."
    assert tab.turn(edited)["body"] == "You may not edit here."
    assert {visitor.post(route, {"messages": [edited]}).status for route in ("chat", "submissions")} == {403}
    assert agent.messages == tab.snapshot == before


def test_the_owner_may_not_set_state_by_default(visit, new_user):
    agent = Owned.create(fresh(), owner=new_user())
    tab = visit(agent, agent.owner).tab()
    tab.send(frames()["state"])
    assert tab.expect("state_error")["error"] == "Connection is readonly"
    assert tab.expect("state")["state"] == agent.state == {"count": 0}


def test_a_customer_cannot_approve_a_tool_that_needs_a_permission(visit, new_user):
    agent = Permitted.create(fresh(), owner=allow(new_user(), "view_group"))
    customer = visit(agent, agent.owner)
    tab = customer.tab()
    tab.turn("tool=promote")
    call_id, reply = agent.approvals.get().call_id, agent.messages[-1]
    reply["parts"][-1].update(state="approval-responded", approval={"id": call_id, "approved": True})

    tab.send(frames(call_id=call_id)["approve"])
    assert tab.expect("error")["error"] == "You may not answer this request."
    tab.send(frames(call_id=call_id)["result"])
    tab.probe()
    assert customer.post("chat", {"messages": [reply]}).status == 403
    assert agent.approvals.exists()

    manager = allow(new_user(is_staff=True), "add_group")
    visit(agent, manager).tab().send(frames(call_id=call_id)["approve"])
    assert tab.end_of()["continuation"]
    assert Group.objects.filter(name=f"{agent.name} staging").exists()
    assert ToolCall.objects.get(call_id=call_id).answered_by == manager


@pytest.mark.parametrize("origin", ["own", "https://app.example.com", "https://one.partners.example.com"])
def test_cookies_count_from_this_site_and_trusted_ones(visit, new_user, origin):
    agent = Owned.create(fresh(), owner=new_user())
    assert visit(agent, agent.owner).tab(origin=origin).call("whoami")[0]["result"] == agent.owner.username


@pytest.mark.parametrize(
    "origin",
    [
        None,
        "null",
        "http://127.0.0.1:1",
        "http://app.example.com",
        "https://app.example.com.test",
    ],
)
def test_a_socket_with_cookies_is_refused_from_any_other_origin(visit, new_user, origin):
    agent = Owned.create(fresh(), owner=new_user())
    with pytest.raises(InvalidStatus, match="403"):
        visit(agent, agent.owner).dial(origin=origin)


@pytest.mark.parametrize("forgery", [{"X-CSRFToken": None}, {"Origin": "https://elsewhere.test"}])
def test_posts_with_cookies_are_checked_for_csrf(visit, new_user, forgery):
    agent = Owned.create(fresh(), owner=new_user())
    visitor = visit(agent, agent.owner)
    for route in ("chat", "submissions", "submissions/any/cancel"):
        response = visitor.post(route, {"messages": [message("Hello")]}, forgery)
        assert (response.status, "CSRF" in response.text) == (403, True)
    assert not agent.submissions.exists()


@pytest.mark.parametrize("name", frames())
def test_after_a_logout_any_frame_closes_the_socket(visit, new_user, name):
    agent = Owned.create(fresh(), owner=new_user())
    agent.persist_messages("kept")
    visitor = visit(agent, agent.owner)
    tab = visitor.tab()
    tab.frames.clear()
    Session.objects.filter(pk=visitor.session).delete()

    tab.send(frames()[name])

    assert tab.closed() == RECONNECT
    assert [frame["type"] for frame in tab.frames] == ["cf_agent_error"]
    assert (texts(agent.messages), agent.submissions.count()) == (["kept"], 0)


def test_a_lost_permission_ends_silent_sockets_and_streams(visit, new_user, other_web):
    agent = Permitted.create(fresh(), owner=allow(new_user(), "view_group"))
    visitor = visit(agent, agent.owner, on=other_web)
    tab = visitor.tab()
    stream = visitor.begin("POST", "chat", {"messages": [message("tokens=100000 gap_ms=50")]})
    stream.readline()

    agent.owner.user_permissions.clear()

    assert tab.closed() == RECONNECT
    assert b"You may no longer read" in stream.read()
    assert visitor.dial().closed() == FORBIDDEN
    assert agent.cancel_submission(agent.submissions.get().submission_id)


def test_a_socket_does_not_sign_its_user_out_after_the_secret_key_is_rotated(rf, new_user, settings):
    user, request = new_user(), rf.get("/")
    request.COOKIES["sessionid"] = session_cookie(user)
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "a new key", [settings.SECRET_KEY]
    identity = Identity(request, Address("owned", "any"))
    assert [identity.user(), identity.user()] == [user, user]


def test_deleting_a_conversation_closes_its_sockets(visit, new_user):
    agent = Owned.create(fresh(), owner=new_user())
    tab = visit(agent, agent.owner).tab()
    agent.owner.delete()
    assert tab.closed() == RECONNECT


def test_a_socket_that_has_not_heard_of_a_deletion_does_not_undo_it(visit, start_web):
    unaware = start_web(POLL_SECONDS=3600)
    for frame in [
        chat_frame(message("Still there?")),
        {"type": "cf_agent_chat_messages", "messages": [message("Still there?")]},
        {"type": "cf_agent_state", "state": {"count": 1}},
        {"type": "rpc", "id": "1", "method": "announce", "args": ["Still there?"]},
    ]:
        agent = ProbeChat.create(fresh())
        tab = visit(agent, on=unaware).tab()
        row = Conversation.objects.at(agent._address)
        row._raw_delete(row.db)  # As if the notice had been lost.
        tab.send(frame)
        assert tab.closed() == RECONNECT
        assert not row.exists(), frame["type"]
    assert "A frame on" not in unaware.output
    unaware.kill()


def test_a_token_serves_a_client_without_cookies_from_any_origin(visit, new_user):
    agent = Owned.create(fresh(), owner=new_user())
    visitor = visit(agent, token=agent.issue_token(agent.owner))
    visitor.tab(origin="https://elsewhere.test").turn("Hello")
    assert visitor.post("submissions", {"messages": "Again"}).status == 202
    until(lambda: roles(visitor.get("get-messages").json) == "uaua")
    assert visit(agent).get(f"get-messages?token={visitor.token}").status == 200
    assert {turn.user for turn in agent.submissions} == {agent.owner}


def test_a_bad_token_is_refused_with_its_cause(visit, new_user):
    user = new_user()
    agent = Owned.create(fresh(), owner=user)
    revoked = agent.issue_token(user)
    user.set_password("second")
    user.save()
    causes = {
        agent.issue_token(user) + "x": "not valid",
        agent.issue_token(user, max_age=timedelta(0)): "expired",
        Owned(fresh()).issue_token(user): "another conversation",
        agent.issue_token(new_user()): "may not read",
        agent.issue_token(new_user(is_active=False)): "revoked",
        revoked: "revoked",
    }
    for token, cause in causes.items():
        visitor = visit(agent, user, token=token)  # Its good cookies are no fallback.
        assert statuses(visitor) == {403}
        assert cause in visitor.get("get-messages").json["error"]
        assert visitor.dial().closed() == FORBIDDEN


def test_a_token_needs_a_real_user():
    with pytest.raises(InvalidInput, match="saved user"):
        Owned(fresh()).issue_token(AnonymousUser())
