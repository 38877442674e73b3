"""`ADMIN_TENANTS`: staff who are confined cannot tell whether another tenant exists."""

import re
from datetime import timedelta
from uuid import UUID

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.messages import get_messages
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from agents_app import models
from agents_app.admin import search
from agents_app.models import Conversation, Fiber, Submission, Usage
from chat_state.models import Shard
from tests.admin.shop import Desk, Stuck, file, interrupted, listed, listing, page, run, words
from tests.admin.test_every_page import fill
from tests.chat_state.conftest import Blocking
from tests.chat_state.samples import SlackApart

PAGES = {
    model: each
    for model, each in admin.site._registry.items()
    if model._meta.app_label in ("agents_app", "chat_state")
}
# Tokens, and figures that follow the database's clock.
VARYING = re.compile(r'(name="(csrfmiddlewaretoken|token)" value|data-version)="[^"]*"|<dt>Longest wait.*')


def tenants_of(request):
    raise NotImplementedError("`confine` replaces it.")


@pytest.fixture
def confine(desk, settings, monkeypatch):
    def confine(answer):
        settings.AGENTS = {**settings.AGENTS, "ADMIN_TENANTS": f"{__name__}.tenants_of"}
        monkeypatch.setattr(f"{__name__}.tenants_of", lambda request: answer)

    return confine


def customer_of(tenant, name):
    agent = Desk.create(name, owner=User.objects.create(username=f"{name}-owner"), tenant=tenant)
    agent.persist_messages({"role": "user", "parts": [file("image/png", b"x", "photo.png")]})
    fill(agent, name=name)
    Blocking(agent).set(name, "a value")
    return agent


def make_unhealthy(agent, tenant):
    """Something for each of the overview's figures and complaints."""
    agent.hand_back()
    for _ in range(3):
        agent.submit_messages("fail")
    Stuck.create("stuck", tenant=tenant)
    run()
    interrupted(agent)
    long_ago, busy = timezone.now() - timedelta(hours=1), agent.start_fiber("note")
    Fiber.objects.filter(callback="on_start").update(failures=3)
    Fiber.objects.filter(pk=busy.pk).update(status="running", lease_token=UUID(int=1), claimed_at=long_ago)
    Submission.objects.filter(pk=agent.submit_messages("Hello").pk).update(claimable_at=long_ago)
    agent.schedules.update(next_run_at=long_ago)
    agent.hand_over()


def home_of(model):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")


def rows_of(client, model):
    changelist = client.get(home_of(model)).context.get("cl")
    return {row.pk for row in changelist.result_list} if changelist else set()


def addresses_of(model, pk, message):
    """Each of the page's routes that names a row. A route with a new kind of argument needs a value here."""
    actions = [action.name for action in getattr(PAGES[model], "row_actions", ())]
    for pattern in PAGES[model].get_urls():
        route = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", str(pattern.pattern))
        for name in actions if "{name}" in route else [""] if "{" in route else []:
            yield home_of(model) + route.format(pk=pk, object_id=pk, name=name, message_pk=message, index=0)


def outcome(client, address, data=None):
    client.cookies.pop("messages", None)
    response = client.get(address) if data is None else client.post(address, data)
    said = [str(message) for message in get_messages(response.wsgi_request)]
    return response.status_code, response.get("Location"), said, VARYING.sub("", response.text)


def test_every_page_lists_and_opens_only_the_tenants_own_rows(confine, admin_client):
    customer_of("globex", "theirs")
    listed_pages = [model for model in PAGES if model is not models.Overview]
    request = admin_client.get("/admin/").wsgi_request
    theirs = {model: set(PAGES[model].get_queryset(request).values_list("pk", flat=True)) for model in PAGES}
    customer_of("acme", "ours")
    confine(["acme"])
    for model in listed_pages:
        own = rows_of(admin_client, model)
        assert own, f"{model.__name__} needs a `tenant_field`."
        assert theirs[model], f"{model.__name__} needs a row from `fill`."
        assert not own & theirs[model], f"{model.__name__} shows other tenants' rows."
        assert admin_client.get(page(model(pk=min(theirs[model])))).status_code == 302, model


def test_no_page_route_or_action_depends_on_another_tenants_rows(confine, admin_client, monkeypatch):
    """Every answer must be the same before and after the others' rows are deleted."""
    ours, theirs = customer_of("acme", "ours"), customer_of("globex", "theirs")
    nobodys = Desk.create("nobodys")
    nobodys.submit_messages("Where is it?")
    make_unhealthy(theirs, "globex")
    ours.submit_messages("Hello")
    # Work may start work in another tenant's conversation, and a bot that has no tenant has threads that do.
    our_job, their_job = (agent.fibers.get(kind="email") for agent in (ours, theirs))
    ours.submissions.update(origin_fiber=their_job.pk)
    ours.fibers.update(origin_turn=theirs.submissions[0].pk)
    theirs.submissions.filter(status="error").update(origin_fiber=our_job.pk)
    Conversation.objects.filter(name="ours").update(parent=Conversation.objects.get(name="nobodys"))
    message = theirs.submissions[0].conversation.messages.earliest("pk").pk

    everything = {model: rows_of(admin_client, model) for model in PAGES}
    confine(["acme"])
    confined = admin_client.get("/admin/").wsgi_request
    terms = ["theirs", "heir", "globex", "<theirs0@example.org>", their_job.fiber_id]
    autocomplete = "/admin/autocomplete/?app_label=agents_app&model_name=fiber&field_name=conversation"
    addresses = ["/admin/", autocomplete, f"{autocomplete}&term=globex", f"{listing(Usage)}?tenant=globex"]
    requests = [(address, None) for address in [*addresses, page(our_job)]]
    for model, each in PAGES.items():
        own, home = rows_of(admin_client, model), home_of(model)
        requests.append((home, None))
        if model is models.Overview:
            requests.append((f"{home}?tenant=globex", None))
            continue
        foreign = everything[model] - own
        assert own, f"{model.__name__} needs a `tenant_field`, and a row from `fill`."
        assert foreign, f"{model.__name__} shows other tenants' rows."
        # Django asks this before it deletes a row along with another, such as its user.
        assert not each.has_delete_permission(confined, model(pk=min(foreign))), model
        searched = terms if model is Submission else terms[:1]
        requests += [(f"{home}?q={term}", None) for term in searched]
        requests += [(page(model(pk=pk)), None) for pk in {min(own), max(own)}]
        form = {"post": "yes", "text": "Hello", "token": "0" * 32}
        for address in addresses_of(model, min(foreign), message):
            requests += [(address, None), (address, form)]
        for action in [*(action.name for action in getattr(each, "row_actions", ())), "delete_selected"]:
            ticked = {"_selected_action": list(foreign), "confirmed": ",".join(map(str, foreign))}
            requests.append((home, {"action": action, "post": "yes", **ticked}))

    now = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now)
    with CaptureQueriesContext(connection) as queries:
        before = [outcome(admin_client, *request) for request in requests]
    assert [query["sql"] for query in queries if re.match("INSERT|UPDATE|DELETE", query["sql"])] == []
    Conversation.objects.update(parent=None)
    Conversation.objects.exclude(name="ours").delete()
    Usage.objects.filter(conversation=None).delete()
    User.objects.filter(username="theirs-owner").delete()
    for request, expected in zip(requests, before, strict=True):
        assert outcome(admin_client, *request) == expected, request


def test_a_page_that_does_not_name_its_tenant_is_closed(confine, desk, admin_client, monkeypatch):
    turn = Desk.create("ours", tenant="acme").submit_messages("Hello")
    monkeypatch.setattr(PAGES[Submission], "tenant_field", None)
    assert listed(admin_client, Submission) == [turn.pk]
    confine(["acme"])
    assert {admin_client.get(address).status_code for address in (listing(Submission), page(turn))} == {403}
    assert listing(Submission) not in admin_client.get("/admin/").text
    admin_client.post(page(turn, "do", "cancel"))
    assert Submission.objects.get().status == "pending"


def test_what_the_function_may_return(confine, admin_client):
    for tenant in ("a", "ab", 7):
        Desk.create(f"of-{tenant}", tenant=tenant)
    names = Conversation.objects.filter(tenant="a").values_list("tenant", flat=True)
    everyone = ["", "7", "a", "ab"]
    for answer, seen in [(None, everyone), ("ab", ["ab"]), ([7], ["7"]), (names, ["a"]), (["", None], [])]:
        confine(answer)
        rows = Conversation.objects.filter(pk__in=listed(admin_client, Conversation))
        assert sorted(row.tenant for row in rows) == seen
    confine([User.objects.first()])
    with pytest.raises(ImproperlyConfigured, match="must return tenants"):
        admin_client.get(listing(Conversation))


def test_tenants_are_shown_only_where_there_is_a_choice(confine, desk, admin_client):
    def shows_tenants():
        lists = (admin_client.get(listing(model)) for model in (Submission, models.Overview))
        return {"tenant" in words(response).lower() for response in lists}

    desk.submit_messages("Hello")
    assert shows_tenants() == {False}
    turn = Desk.create("ours", tenant="a&<b>").submit_messages("Hello")
    assert shows_tenants() == {True}
    assert '<a href="?tenant=a%26%3Cb%3E">a&amp;&lt;b&gt;</a>' in admin_client.get(listing(Submission)).text
    assert listed(admin_client, Submission, tenant="a&<b>") == [turn.pk]
    assert listed(admin_client, Conversation, q="a&<b>") == [turn.conversation_id]
    assert "Open turns 1 " in words(admin_client.get(listing(models.Overview), {"tenant": "a&<b>"}))
    confine(["a&<b>"])
    assert shows_tenants() == {False}
    confine(["a&<b>", "another"])
    assert shows_tenants() == {True}


def test_other_tenants_matches_do_not_use_up_a_search(confine, admin_client, monkeypatch):
    monkeypatch.setattr(search, "MAX_MATCHES", 1)
    turns = [
        Desk.create(name, owner=User.objects.create(username=f"bob-{name}"), tenant=name).submit_messages(
            "Hey"
        )
        for name in ("acme", "globex", "initech")
    ]
    confine(["acme"])
    assert (
        listed(admin_client, Submission, q="bob")
        == listed(admin_client, Submission, q="hey")
        == [turns[0].pk]
    )


def test_what_lies_beside_the_pages_is_confined_too(confine, admin_client):
    bob = User.objects.create(username="bob")
    for name in ("acme", "globex"):
        Desk.create(f"of-{name}", owner=bob, tenant=name)
    models.Process.objects.record("runner", "a-host:1")
    assert "a-host" in words(admin_client.get(listing(models.Overview)))

    confine(["globex"])
    admin_client.post(page(Conversation.objects.get(tenant="globex")), {"text": "Hello", "token": "0" * 32})
    confine(["acme"])
    index = words(admin_client.get("/admin/"))
    assert ("Conversation " in index.partition("My actions")[2], "globex" in index) == (True, False)
    assert "a-host" not in words(admin_client.get(listing(models.Overview)))
    assert "globex" not in words(admin_client.get(page(bob, "delete")))
    assert admin_client.post(page(bob, "delete"), {"post": "yes"}).status_code == 403


@pytest.mark.django_db(databases="__all__")
def test_state_in_another_database_is_hidden(confine, admin_client):
    Blocking(Desk.create("ours", tenant="acme"), store=SlackApart).append_to_list("msg-history:slack:C1:1", 1)
    shard = Shard.objects.using("shards").get()
    confine(["acme"])
    shown = admin_client.get(home_of(Shard), {"database": "shards"}).text
    assert ("slack:C1" in shown, "database=shards" in shown) == (False, False)
    assert admin_client.get(page(shard)).status_code == 302
