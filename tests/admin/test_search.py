"""Finding a customer's conversation and turns from what an operator knows of them."""

import hmac
from contextvars import copy_context

from django.test import RequestFactory

from agents_app import webhooks
from agents_app.models import Conversation, Fiber, Submission
from tests.admin.shop import Desk, listed, listing, mail, page, ran, run, words

DELIVERY = "72d3162e-cc78-11e3-81ab-4c9367dc0958"


def test_a_customer_is_found_by_name_address_conversation_or_phrase(desk, admin_client, django_user_model):
    owner = django_user_model.objects.create_user(
        "u7", "Elo@Example.org", first_name="Élodie", last_name="Roux"
    )
    said = 'My kettle’s lid\r\nsays "Größe 3" (100%), C:\\new. ЧАЙНИК сломан'  # noqa: RUF001
    turn = Desk.create("customer-1", owner=owner).submit_messages(said)
    Desk.create("customer-10").submit_messages("Hello")
    ran(desk.submit_messages("My teapot"))
    for term in [
        *("Élodie Roux", "roux, élodie", "ROUX", "u7", "elo@example.ORG", "Élodie <elo@example.org>"),
        *("mailto:elo@example.org", "admin-desk/customer-1", " `Admin-Desk/Customer-1` "),
        *("my KETTLE's lid says", "“says “GRÖßE 3” (100%)”", "C:\\new", "чайник Сломан"),
    ]:
        assert listed(admin_client, Submission, q=term) == [turn.pk], term
        assert listed(admin_client, Conversation, q=term) == [turn.conversation_id], term
    # Neither JSON's own words nor the agent's are what a customer wrote.
    for term in (
        "parts",
        "role",
        "shipped** on Tuesday",
        "kettle lid",
        "k.ttle",
        "nsays",
        "other/customer-1",
    ):
        assert listed(admin_client, Submission, q=term) == listed(admin_client, Conversation, q=term) == []
    turn.delete()  # As pruning does.
    assert page(turn.conversation) in admin_client.get(listing(Submission), {"q": "lid says"}).text


def test_someone_with_no_account_is_found_by_the_mail_that_they_sent(desk, admin_client):
    mail(Desk("stranger"), "<1@example.org>")
    run()
    turn = Submission.objects.get()
    assert listed(admin_client, Submission, q="BOB@example.org") == [turn.pk]
    assert listed(admin_client, Conversation, q="Bob <bob@example.org>") == [turn.conversation_id]


def test_a_github_delivery_id_finds_only_the_work_of_its_event(desk, admin_client):
    def view():
        signature = hmac.new(b"secret", b"{}", "sha256").hexdigest()
        headers = {"X-Hub-Signature-256": signature, "X-GitHub-Event": "push", "X-GitHub-Delivery": DELIVERY}
        request = RequestFactory().post("/", b"{}", "application/json", headers=headers)
        event = webhooks.github(request, secret="secret")
        desk.submit_messages("Unrelated", idempotency_key="other")
        return (
            desk.submit_messages(event.text, idempotency_key=event.id),
            desk.start_fiber("note", idempotency_key=f"build:{event.id}"),
        )

    turn, job = copy_context().run(view)
    for term in (DELIVERY, f"X-GitHub-Delivery: {DELIVERY.upper()}"):
        assert listed(admin_client, Submission, q=term) == [turn.pk]
        assert listed(admin_client, Fiber, q=term) == [job.pk]
        assert listed(admin_client, Conversation, q=term) == [turn.conversation_id]
    assert DELIVERY in words(admin_client.get(page(turn)))


def test_a_search_with_too_many_matches_says_so(desk, admin_client, monkeypatch):
    monkeypatch.setattr("agents_app.admin.search.MAX_MATCHES", 2)
    turns = [desk.submit_messages("A kettle") for _ in range(3)]
    assert "Only the newest" in words(admin_client.get(listing(Submission), {"q": "kettle"}))
    assert listed(admin_client, Submission, q="kettle") == [turns[2].pk, turns[1].pk]


def test_a_phrase_search_that_runs_out_of_time_keeps_the_newest_matches(desk, admin_client, monkeypatch):
    monkeypatch.setattr("agents_app.admin.search.ROWS_AT_ONCE", 2)
    turns = [ran(desk.submit_messages(text)).pk for text in ("An old kettle", "A kettle", "A new kettle")]
    assert listed(admin_client, Submission, q="kettle") == turns[::-1]
    assert "were not searched" not in words(admin_client.get(listing(Submission), {"q": "teapot"}))

    monkeypatch.setattr("agents_app.admin.search.PHRASE_SECONDS", 0)
    assert listed(admin_client, Submission, q="kettle") == [turns[2], turns[1]]
    for model in (Submission, Conversation):
        assert words(admin_client.get(listing(model), {"q": "old kettle"})).count("were not searched") == 1
