"""Visitors, through pages and the HTTP routes. tests/live/test_visitors.py has their sockets."""

import re
from datetime import timedelta
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, User
from django.contrib.auth.signals import user_logged_in
from django.contrib.sessions.backends.db import SessionStore
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from agents_app import Agent, Budget, Visitor, access, tool
from agents_app.live.identity import Identity
from agents_app.models import Conversation, Message, Usage, VisitorEvent
from agents_app.runtime.worker import pruning, visitor_pruning
from agents_app.testing import drain, schedule_clock, scripted_model, send_as, tool_call
from tests.site.agents import Lobby, Rated, SelfService
from tests.support.processes import until

pytestmark = pytest.mark.django_db


class Reception(Agent):
    allow_visitors = True

    @tool
    def orders(self):
        return "private"

    @tool(allow_untrusted=True, needs_approval=True)
    def subscribe(self):
        return "subscribed"

    @tool(allow_untrusted=True, needs_approval=True, allow_self_approval=False)
    def discount(self):
        return "granted"

    @tool(allow_untrusted=True, needs_approval="auth.add_group")
    def promote(self):
        return "promoted"


class Browser(Client):
    def open(self, slug="lobby"):
        """Loads a page with the widget, and returns the address that it would connect to."""
        self.address = re.search('data-address="(.*?)"', self.get(f"/chat/{slug}").text)[1]
        return self.address

    def say(self, address=None, **options):
        url = f"{address or self.address}/submissions"
        return self.post(url, {"messages": "Hello"}, "application/json", **options).status_code

    def read(self, address=None):
        return self.get(f"{address or self.address}/get-messages").status_code

    def sign_in(self, user):
        user.set_password("secret")
        user.save()
        answer = self.post("/admin/login/", {"username": user.username, "password": "secret"})
        assert answer.status_code == 302

    def copy(self):
        """A browser that keeps the cookies as they are now, as an open socket does."""
        other = Browser()
        other.cookies.load({name: cookie.value for name, cookie in self.cookies.items()})
        other.address = self.address
        return other

    def on_socket(self):
        headers = [(b"cookie", f"sessionid={self.cookies['sessionid'].value}".encode())]
        return Identity.of_socket({"path": "/", "headers": headers}, Lobby("any")._address).user()


def arrive(slug="lobby", **defaults):
    browser = Browser(**defaults)
    browser.open(slug)
    return browser


def visitor():
    return Visitor(uuid4().hex)


def new_chat(agent_class=Reception):
    return agent_class(f"visitor-{uuid4()}")


@pytest.fixture
def user():
    return User.objects.create_user("ada", is_staff=True)  # So that the admin's login page will do.


@pytest.fixture(params=["db", "cached_db", "cache", "file", "signed_cookies"])
def backend(request, settings, tmp_path):
    settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{request.param}"
    settings.SESSION_FILE_PATH = str(tmp_path.parent)
    return request.param


@pytest.fixture
def configure(settings):
    def configure(**values):
        settings.AGENTS = {**settings.AGENTS, **values}

    return configure


def test_a_conversation_is_its_sessions_until_that_signs_in(backend, user):
    browser, other = arrive(), arrive()
    address = browser.address
    assert browser.open() == address != other.address
    assert (browser.read(), Conversation.objects.count()) == (200, 0)

    assert browser.say() == 202
    assert (browser.open(), browser.read()) == (address, 200)
    assert access.owned_by(browser.on_socket()).get().name in address
    assert [other.read(address), other.say(address), Browser().read(address)] == [403] * 3
    assert other.say() == 202

    before = browser.copy()
    browser.sign_in(user)
    assert access.owned_by(user).get().name in address
    assert (browser.open(), browser.read(), browser.say(), other.read()) == (address, 200, 202, 200)
    assert (before.on_socket(), before.read()) == (AnonymousUser(), 403)

    browser.post("/admin/logout/")
    assert browser.read() == 403
    assert browser.open() != address


def test_the_cookie_from_before_a_sign_in_starts_nothing_that_the_user_would_lack(backend, user):
    before = (browser := arrive()).copy()
    browser.sign_in(user)
    assert (before.say(), browser.say()) == (403, 202)
    assert Conversation.objects.get().owner == user


def test_a_first_message_that_a_sign_in_overtakes_is_refused(user):
    browser = arrive()
    permit = access.require_to_write(new_chat(), browser.on_socket(), "send")
    browser.sign_in(user)
    with pytest.raises(PermissionDenied):
        permit.conversation_pk()


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_sign_in_waits_for_a_first_message_that_has_yet_to_commit(user, background):
    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()

    browser = arrive()
    permit = access.require_to_write(new_chat(), browser.on_socket(), "send")
    with transaction.atomic():
        permit.conversation_pk()
        signing_in = background(browser.sign_in, user)
        until(lambda: signing_in.done() or is_waiting(), "the sign-in")
    signing_in.result(30)
    assert Conversation.objects.get().owner == user


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_first_message_is_refused_while_a_sign_in_has_yet_to_commit(user, background):
    browser = arrive()
    permit = access.require_to_write(new_chat(), browser.on_socket(), "send")
    with transaction.atomic():  # As with ATOMIC_REQUESTS.
        browser.sign_in(user)
        with pytest.raises(PermissionDenied):
            background(transaction.atomic(permit.conversation_pk)).result(30)


def test_signing_out_ends_a_visit_even_for_a_copy_of_the_cookie(backend):
    browser = arrive()
    browser.say()
    before = browser.copy()
    browser.logout()
    assert (before.on_socket(), before.read()) == (AnonymousUser(), 403)
    assert before.open() != browser.address


@pytest.mark.parametrize("backend", ["db", "signed_cookies"], indirect=True)
def test_an_expired_session_opens_nothing(backend, settings):
    browser = arrive()
    assert browser.say() == 202
    SessionStore.get_model_class().objects.update(expire_date=timezone.now())
    settings.SESSION_COOKIE_AGE = -1
    assert (browser.on_socket(), browser.read()) == (AnonymousUser(), 403)


def test_a_sign_in_with_no_session_is_left_alone(user, rf):
    browser = arrive()
    browser.say()
    for request in (None, rf.get("/")):
        user_logged_in.send(User, request=request, user=user)
    assert browser.read() == 200


def test_a_visitor_can_claim_no_name_that_the_site_might_use(monkeypatch):
    monkeypatch.setattr(Lobby, "client_can_create", True)
    browser = arrive()
    for name in ("customer-42", uuid4(), "visitor-42", f"visitor-{uuid4()}-x"):
        assert browser.say(f"/agents/lobby/{name}") == 403
    assert browser.say(f"/agents/self-service/visitor-{uuid4()}") == 403
    assert not Conversation.objects.exists()


def test_what_the_site_makes_or_gives_away_is_not_the_visitors(user):
    browser = arrive()
    browser.say()
    Lobby.create(Conversation.objects.get().name, owner=user)
    assert (browser.read(), access.owned_by(browser.on_socket()).count()) == (403, 0)
    assert browser.read(f"/agents/lobby/{Lobby.create(new_chat().name).name}") == 403
    browser.open()  # Its first name is taken, so it gets another.
    assert browser.say() == 202


def test_an_agent_without_visitors_starts_no_session(user):
    browser = arrive("self-service")
    assert (browser.say(), "sessionid" in browser.cookies) == (403, False)
    browser.sign_in(user)
    browser.open("self-service")
    assert browser.say() == 202


def test_for_request_gives_the_latest_conversation(rf, user):
    request = rf.get("/")
    request.user, request.session = AnonymousUser(), {}
    assert Lobby.for_request(request).name == async_to_sync(Lobby.afor_request)(request).name
    request.user = user
    for agent_class, name in [(Lobby, "old"), (Lobby, "new"), (SelfService, "other")]:
        agent_class.create(name, owner=user)
    assert Lobby.for_request(request).name == "new"


def test_each_tenants_site_shows_only_the_conversations_with_it(user, settings):
    def listed(shop):
        answer = shop.get("/agents/_conversations/rated").json()
        return [each["url"] for each in answer["conversations"]]

    settings.ALLOWED_HOSTS = ["acme", "globex"]
    acme, globex = shops = [Browser(HTTP_HOST=host) for host in settings.ALLOWED_HOSTS]
    for shop in shops:
        shop.force_login(user)
        shop.open("rated")
    assert acme.address != globex.address
    assert [acme.say(), globex.say()] == [202, 202]
    assert [listed(shop) for shop in shops] == [[shop.open("rated")] for shop in shops]
    Rated.create("from-before-tenants", owner=user)
    assert [len(listed(shop)) for shop in shops] == [2, 2]


def test_a_visitors_post_needs_a_csrf_token():
    browser = arrive(enforce_csrf_checks=True)
    assert browser.say() == 403
    browser.cookies["csrftoken"] = "c" * 32
    assert browser.say(headers={"X-CSRFToken": "c" * 32}) == 202


def test_a_stale_csrf_token_is_answered_with_the_header_to_send(settings):
    settings.CSRF_HEADER_NAME = "HTTP_X_XSRF_TOKEN"
    browser = arrive(enforce_csrf_checks=True)
    browser.cookies["csrftoken"] = "c" * 32
    name, token = browser.post(f"{browser.address}/submissions")["X-Agents-CSRF"].split("=")
    assert browser.say(headers={name: token}) == 202
    assert "X-Agents-CSRF" not in browser.post("/agents/lobby/other/submissions", headers={name: token})
    del browser.cookies["csrftoken"]  # SameSite may have held it back. A new one would replace it.
    assert not browser.post(f"{browser.address}/submissions").cookies


def test_neither_a_new_conversation_nor_a_new_cookie_resets_the_limits(configure):
    configure(MAX_VISITOR_SENDS_PER_MINUTE=2, MAX_IP_SENDS_PER_HOUR=3)
    browser = arrive()
    assert [browser.say(), browser.say(), browser.say()] == [202, 202, 429]
    Conversation.objects.all().delete()
    assert browser.say(f"/agents/lobby/visitor-{uuid4()}") == 429
    assert [arrive().say(), arrive().say(headers={"X-Forwarded-For": "192.0.2.9"})] == [202, 429]
    assert Conversation.objects.count() == 1
    VisitorEvent.objects.update(created_at=timezone.now() - timedelta(minutes=61))
    assert browser.say() == 202


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("192.0.2.1", "192.0.2.2", 202),
        ("2001:db8::1", "2001:db8::2", 429),
        ("2001:db8::1", "2001:db8:0:1::1", 202),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", 202),
        ("", "unknown", 429),
    ],
)
def test_which_addresses_share_a_limit(configure, first, second, status):
    configure(MAX_IP_SENDS_PER_HOUR=1)
    assert [arrive().say(REMOTE_ADDR=first), arrive().say(REMOTE_ADDR=second)] == [202, status]


def test_a_visitors_turn_is_untrusted_and_has_no_user(user):
    agent = new_chat()
    with scripted_model("One.", "Two.") as model:
        turn = send_as(visitor(), agent, "Hello")
        drain()
        Reception.create(agent.name, owner=user)
        send_as(user, agent, "Hello")
        drain()
    assert (turn.source, turn.user) == ("visitor", None)
    assert ["orders" in prompt.tools for prompt in model.prompts] == [False, True]


def test_a_visitor_may_confirm_a_call_but_not_grant_what_needs_someone_else():
    agent, guest = new_chat(), visitor()
    with scripted_model([tool_call(name) for name in ("subscribe", "discount", "promote")]):
        send_as(guest, agent, "Hello")
        drain()
    calls = {call.tool: call.call_id for call in agent.approvals}
    for name, who in [("discount", guest), ("promote", guest), ("subscribe", visitor())]:
        with pytest.raises(PermissionDenied):
            agent.answer_approval(calls[name], True, user=who)
    assert agent.answer_approval(calls["subscribe"], True, user=guest)
    assert not any(agent.authorize(guest, action) for action in ("rpc", "set_state"))


def test_one_budget_caps_all_visitors_together_and_no_user(configure, user):
    configure(BUDGET=Budget(tokens=1, scope="visitors"))

    def outcome(who, agent):
        turn = send_as(who, agent, "Hello")
        drain()
        return turn.wait().status

    first, second = new_chat(), new_chat(Lobby)
    with scripted_model(*["Hi."] * 4) as model, schedule_clock() as clock:
        assert outcome(user, new_chat()) == "completed"
        assert outcome(visitor(), first) == "completed"
        first.delete()
        assert outcome(visitor(), second) == "error"
        helper = second.sub_agent(Reception, "helper").submit_messages("Hello")
        assert outcome(user, new_chat()) == "completed"
        assert "all visitors" in helper.wait().error
        assert len(model.prompts) == 3
        clock.advance(timedelta(days=1))
        assert outcome(visitor(), new_chat()) == "completed"
    assert Usage.objects.filter(for_visitor=True).count() == 2


def test_only_abandoned_conversations_of_visitors_are_pruned(configure, user):
    abandoned, adopted, recent = new_chat(), new_chat(), new_chat()
    with scripted_model(*["Hi."] * 3):
        for agent in (abandoned, adopted, recent):
            send_as(visitor(), agent, "Hello")
        drain()
    abandoned.sub_agent(Reception, "helper")
    Reception.create(adopted.name, owner=user)
    Reception.create("the site's")
    Conversation.objects.exclude(name=recent.name).update(updated_at=timezone.now() - timedelta(days=31))

    configure(KEEP_VISITOR_CONVERSATIONS=None)
    visitor_pruning.prune()
    assert Conversation.objects.count() == 5
    configure(KEEP_VISITOR_CONVERSATIONS=timedelta(days=30))
    visitor_pruning.prune()
    assert {row.name for row in Conversation.objects.all()} == {adopted.name, recent.name, "the site's"}
    assert Message.objects.count() == 4


def test_events_are_kept_for_as_long_as_they_count():
    (browser := arrive()).say()
    browser.logout()
    with schedule_clock() as clock:
        for passed, left in [(60, {"create", "send", "end"}), (3600, {"end"}), (timedelta(days=14), set())]:
            clock.advance(passed)
            pruning.prune()
            assert set(VisitorEvent.objects.values_list("kind", flat=True)) == left
