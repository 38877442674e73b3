"""What holds for all of the pages."""

from django.contrib import admin
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import models
from agents_app.admin import register
from chat_state import admin as state_admin
from chat_state.models import Entry, Shard
from tests.admin.shop import Desk, Hooked, file, letter, listed, listing, mail, page, run

MARKUP = '"><script>alert(1)</script>'
HOSTILE = f"{MARKUP}\0\ud800{{0}}%s"
PAGES = [model for model in admin.site._registry if model._meta.app_label == "agents_app"]


def fill(agent, text="Hello", name="a name"):
    """A row or more for each page, of which some stay open."""
    agent.hand_back()
    mail(agent, f"<{name}{agent.emails.count()}@example.org>", subject=name, text=name)
    for said in (f"Where {text}", f"{text} fail", "refund it"):
        agent.submit_messages(said, metadata={text: text})
    agent.run_workflow("flow", "wait")
    agent.start_fiber("stumble", text)
    run()
    agent.give_feedback(agent.messages[-1]["id"], "down", comment=text)
    agent.submit_messages(text, idempotency_key=f"{name}{agent.submissions.count()}")
    agent.schedule_every(3600, "note", text, name=f"{name}{agent.schedules.count()}")
    agent.send_email(letter(name))
    agent.hand_over(text)


def rows_pages(client, model):
    return [page(model(pk=pk)) for pk in listed(client, model)] if model is not models.Overview else []


def test_stored_text_stays_text(desk, admin_client, django_user_model):
    agent = Desk.create('"><img src=x>', owner=django_user_model.objects.create_user(MARKUP))
    agent.persist_messages("Hello")
    parts = [{"type": kind, "text": HOSTILE} for kind in ("text", "reasoning", HOSTILE)]
    parts += [{"type": "text", "text": "[link](javascript:alert(1)) ![](https://example.org/pixel)"}]
    parts += [{"type": f"tool-{HOSTILE}", "toolCallId": "1", "state": HOSTILE, "input": {HOSTILE: HOSTILE}}]
    parts += [{"type": "source-url", "url": url} for url in ("javascript:alert(1)", f"https://x/{HOSTILE}")]
    agent.persist_messages({"role": "assistant", "parts": [*parts, file("image/png", b"x", HOSTILE)]})
    agent.set_state({HOSTILE: HOSTILE})
    agent.submit_messages(HOSTILE, idempotency_key=MARKUP)
    fill(desk, HOSTILE, MARKUP)
    models.ToolCall.objects.update(tool=MARKUP, arguments={HOSTILE: HOSTILE})
    models.Usage.objects.update(model=MARKUP)
    models.Process.objects.record("runner", MARKUP)
    for model in PAGES:
        pages = [admin_client.get(address) for address in [listing(model), *rows_pages(admin_client, model)]]
        assert {response.status_code for response in pages} == {200}
        shown = "".join(response.text for response in pages)
        assert "&lt;script&gt;alert(1)" in shown, model
        for danger in ("<script>alert", "<img src=x", 'href="javascript', 'src="https:', "\0"):
            assert danger not in shown, model
        assert admin_client.get(listing(model), {"q": f"{MARKUP}\0", "agent": "\0"}).status_code == 200


def test_more_rows_take_no_more_queries(desk, admin_client, django_user_model):
    def queries():
        counts = {}
        for address in addresses:
            with CaptureQueriesContext(connection) as captured:
                assert admin_client.get(address).status_code == 200
            counts[address] = len(captured)
        return counts

    fill(desk)
    addresses = [page(models.Conversation.objects.get(), "delete")]
    for model in PAGES:
        addresses += [
            listing(model),
            f"{listing(model)}?q={desk.name}",
            *rows_pages(admin_client, model)[-1:],
        ]
    before = queries()
    fill(desk)
    fill(Hooked.create("other", owner=django_user_model.objects.create_user("bob")))
    after = queries()
    assert {address: count for address, count in after.items() if count > before[address]} == {}
    assert max(after.values()) <= 25


def test_each_page_needs_its_own_permission_and_links_only_where_the_user_may_go(desk, staff_with):
    fill(desk)
    for model in PAGES:
        client, others = staff_with(f"view_{model._meta.model_name}"), set(PAGES) - {model}
        addresses = [listing(model), *rows_pages(client, model)[-1:]]
        shown = "".join(client.get(address).text for address in addresses)
        assert [other for other in others if listing(other) in shown] == []
        client = staff_with(*(f"view_{other._meta.model_name}" for other in others))
        assert {client.get(address).status_code for address in addresses} == {403}


def test_the_pages_can_be_put_on_another_site():
    register(site := admin.AdminSite(name="other"))
    state_admin.register(site)
    assert set(site._registry) == {*PAGES, Shard, Entry}
