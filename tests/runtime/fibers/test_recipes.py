"""Runs the code of docs/recipes.md, as it stands there."""

import hmac
import json
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.core import mail
from django.core.management import call_command
from django.utils import timezone
from mcp.server.mcpserver import MCPServer
from pydantic_ai.models.function import FunctionModel
from standardwebhooks.webhooks import Webhook

from agents_app.testing import scripted_model, tool_call, typed_output
from tests.support.manual import blocks
from tests.support.processes import until
from tests.support.runner import texts, wait_for_chunks

SECRET = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0"


@pytest.fixture
def recipes(serving, settings, gate):
    async def reply(messages, info):
        asked = messages[-1].parts[-1].content
        yield f"re: {asked}"
        if asked == "hold":
            await gate.apass()
        if asked == "Go on." and len(messages) < 5:
            yield " NEXT"

    settings.AGENTS = {
        **settings.AGENTS,
        "MODEL": FunctionModel(stream_function=reply),
        "MAIL_DOMAIN": "example.com",
    }
    settings.GITHUB_SECRET = settings.STRIPE_SECRET = settings.TRIAGE_SECRET = SECRET
    settings.DOCS_MCP_SERVER = docs = MCPServer("docs")
    docs.tool(name="search")(lambda: "See page 7.")
    names = {"__name__": "recipes"}
    exec("\n".join(blocks("recipes.md", "python")), names)
    return SimpleNamespace(**names)


def signed(body):
    return hmac.new(SECRET.encode(), body.encode(), "sha256").hexdigest()


def test_a_daily_digest_by_mail(recipes):
    digest = recipes.Digest.create("ada", owner=User.objects.create(username="ada", email="ada@example.org"))
    until(lambda: digest.schedules.update(next_run_at=timezone.now()))
    (sent,) = until(lambda: mail.outbox)
    assert (sent.to, sent.subject, sent.body) == (["ada@example.org"], "Your digest", texts(digest)[-1])


def test_draining_a_task_list(recipes):
    chores = recipes.Chores("c")
    chores.add(["a", "b", "c"])
    until(lambda: len(chores.messages) == 6)
    assert texts(chores)[::2] == ["Do this: a", "Do this: b", "Do this: c"]


def test_a_reply_to_mail(recipes, tmp_path):
    letter = tmp_path / "letter.eml"
    letter.write_text(
        "From: Ada@Example.org\nTo: Inbox@example.com\nSubject: Tea\nMessage-ID: <1@x>\n\nAny left?\n"
    )
    call_command("agents", "mail", str(letter))
    (sent,) = until(lambda: mail.outbox)
    assert (sent.subject, sent.body) == ("Re: Tea", texts(recipes.Inbox("ada@example.org"))[-1])
    assert "Any left?" in sent.body


def test_a_webhook_that_answers_fast(recipes, client):
    body = '{"action": "completed"}'
    headers = {"X-Hub-Signature-256": f"sha256={signed(body)}", "X-GitHub-Event": "check_run"}
    first, again = (client.post("/agents/builds/r", body, "application/json", headers=headers) for _ in "12")
    assert (first.status_code, first.json()) == (202, again.json())
    assert "check_run" in recipes.Builds("r").submissions.get().wait().text


def test_a_webhook_that_waits(recipes, client):
    body, now = '{"type": "ticket.opened"}', datetime.now(UTC)
    signature = Webhook(SECRET).sign("msg_1", now, body)
    headers = {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signature,
    }
    answer = client.post("/agents/triage/t", body, "application/json", headers=headers).json()
    assert answer == {"status": "completed", "text": 're: ticket.opened {"type":"ticket.opened"}'}


def test_one_stripe_endpoint_for_all_customers(recipes, rf):
    for customer in ("cus_A", "cus_B", "cus_A"):
        event = {"id": f"evt_{customer}", "type": "invoice.paid", "data": {"object": {"customer": customer}}}
        body, now = json.dumps(event), int(time.time())
        headers = {"Stripe-Signature": f"t={now},v1={signed(f'{now}.{body}')}"}
        assert (
            recipes.stripe_webhook(rf.post("/", body, "application/json", headers=headers)).status_code == 200
        )
    assert [recipes.Billing(name).submissions.get().source for name in ("cus_A", "cus_B")] == ["webhook"] * 2


def test_silent_context(recipes):
    agent = recipes.Billing("c")
    for plan in ("Basic", "Pro"):
        recipes.note_plan(agent, plan)
    assert (texts(agent), agent.submissions.count()) == (["The customer is on Pro."], 0)


def test_chained_reasoning(recipes):
    thinker = recipes.Thinker("c")
    thinker.submit_messages("Start. NEXT")
    until(lambda: thinker.fibers.filter(status="completed").count() == 3)
    assert texts(thinker)[1::2] == ["re: Start. NEXT", "re: Go on. NEXT", "re: Go on."]


def test_draining_a_backlog_after_each_turn(recipes):
    backlog = recipes.Backlog("c")
    backlog.set_state([{"id": n, "text": f"item {n}"} for n in range(3)])
    backlog.submit_messages("begin")
    until(lambda: len(backlog.messages) == 8)
    assert (texts(backlog)[::2], backlog.state) == (["begin", "item 0", "item 1", "item 2"], [])


def test_a_report_with_progress(recipes):
    User.objects.create(username="ada", date_joined=datetime(2026, 3, 2, 12, tzinfo=UTC))
    with scripted_model(
        [tool_call("sign_ups", year=2026, month=month) for month in (3, 4)], "Here."
    ) as model:
        parts = recipes.Reporter("c").save_messages("Report").message["parts"]
    assert {part.get("filename") for part in parts} == {None, "sign-ups-2026-3.csv", "sign-ups-2026-4.csv"}
    assert ["\n2,1\n" in text for _, text in model.prompts[1].tool_results] == [True, False]


def test_a_pydantic_ai_toolset(recipes):
    agent = recipes.Accounts.create("c", owner=User.objects.create(username="ada"))
    with scripted_model(tool_call("change_email", email="ada@example.org"), "Done."):
        agent.save_messages("Change it")
        assert agent.owner.email == ""
        agent.answer_approval(agent.approvals.get().call_id, True, user=agent.owner)
        agent.submissions.last().wait()
    assert agent.owner.email == "ada@example.org"


def test_an_mcp_server(recipes):
    with scripted_model(tool_call("docs_search"), "Page 7.") as model:
        recipes.Librarian("c").save_messages("Where?")
    assert model.prompts[1].tool_results == ["See page 7."]


def test_searching_the_web(recipes):
    with scripted_model("Sunny.") as model:
        recipes.Researcher("c").save_messages("Weather?")
    assert model.prompts[0].native_tools == ["web_search"]


def test_analytics(recipes):
    measured = recipes.Measured("c")
    result = measured.save_messages("two words")
    assert until(lambda: measured.state) == {result.request_id: {"status": "completed", "words": 3}}


def test_cancelling_a_long_turn(recipes):
    hurried = recipes.Hurried("c")
    submission = hurried.ask("hold", 3600)
    wait_for_chunks(submission)
    hurried.schedules.update(next_run_at=timezone.now())
    result = submission.wait()
    assert (result.status, result.error, result.text) == ("aborted", "It took too long.", "re: hold")


def test_a_typed_result(recipes):
    sorter = recipes.Sorter("c")
    with scripted_model({"team": "repairs", "urgency": 5}):
        assert sorter.save_messages("It is on fire.").output == recipes.Verdict(team="repairs", urgency=5)
    assert until(lambda: sorter.state) == {"team": "repairs"}


def test_a_question_on_the_side(recipes):
    agent = recipes.Chores("c")
    with scripted_model(typed_output(True)):
        assert recipes.is_complaint(agent, "It is on fire.") is True
    assert (agent.messages, agent.usage.count()) == ([], 1)


def test_each_customers_own_key(recipes, monkeypatch):
    shop = SimpleNamespace(openai_key="")
    monkeypatch.setattr(recipes.Concierge, "subject", shop)
    assert recipes.Concierge("c").save_messages("Hi").text == "re: Hi"
    shop.openai_key = "the-shops-key"
    assert recipes.Concierge("c").get_model(None)[0] == recipes.with_key("openai:gpt-5", "the-shops-key")


def test_a_conversation_that_lasts_for_months(recipes):
    companion = recipes.Companion("c")
    with scripted_model("One.", "Two.", "Three.", summary="They like tea.") as model:
        companion.save_messages("tea " * 61_000)
        companion.save_messages("More")
        until(lambda: companion.fibers.filter(status="completed").exists())
        companion.save_messages("And?")
    summary, *rest = model.prompts[-1].texts
    assert (summary.splitlines()[-1], rest) == ("They like tea.", ["More", "Two.", "And?"])


def test_an_existing_pydantic_ai_agent(recipes):
    ada = User.objects.create(username="ada")
    desk = recipes.CardDesk.create("card", owner=ada)
    with scripted_model(tool_call("block_card"), {"advice": "It is blocked.", "risk": 8}) as model:
        desk.submit_messages("I lost my card.").wait(timeout=30)
        assert User.objects.get(pk=ada.pk).is_active
        desk.answer_approval(desk.approvals.get().call_id, True, user=ada)
        assert desk.submissions.last().wait(timeout=30).output.risk == 8
    assert "ada" in model.prompts[0].instructions
    assert not User.objects.get(pk=ada.pk).is_active
