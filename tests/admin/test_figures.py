"""The overview and usage."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from django.contrib.admin.models import LogEntry
from django.utils import timezone

from agents_app.admin import trends
from agents_app.models import Conversation, Overview, Process, Submission, Usage
from agents_app.models.submission import OVER_BUDGET
from tests.admin.shop import Desk, Hooked, assert_in_order, listed, listing, page, ran, words


def spend(agent, model, cost, ago):
    conversation = Conversation.objects.get(name=agent.name)
    fields = {"provider": "p", "model": model, "cost": cost, "input_tokens": 1000, "output_tokens": 10}
    fields.update(conversation=conversation, owner=conversation.owner, created_at=timezone.now() - ago)
    return Usage.objects.create(request_id=uuid4(), **fields)


def test_the_overview_says_who_is_alive(desk, staff_with, settings):
    assert staff_with("view_submission").get(listing(Overview)).status_code == 403
    client = staff_with("view_overview")
    desk.submit_messages("Hi")
    assert_in_order(words(client.get(listing(Overview))), "No runner is alive.", "not needed", "Open turns 1")
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "celery"}
    Process.objects.record("runner", "worker-1:7")
    assert_in_order(words(client.get(listing(Overview))), "No tick", "1 alive worker-1:7", "Beat silent")
    Process.objects.record("beat", "")
    assert_in_order(words(client.get(listing(Overview))), "Work is getting done.", "Beat alive")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_the_charts_count_each_turn_in_its_slot(desk, admin_client, settings, monkeypatch, zone):
    settings.TIME_ZONE = zone
    now = datetime(2026, 3, 2, 12, 30, tzinfo=UTC)
    monkeypatch.setattr(timezone, "now", lambda: now)
    for status, *minutes_ago in [
        ("completed", 10, 9, 6),
        ("error", 140, 139, 20),
        ("aborted", 80, None, 70),
        ("completed", 3000, 2999, 2998),
        ("pending", 3000, None, None),
    ]:
        created, started, finished = (ago and now - timedelta(minutes=ago) for ago in minutes_ago)
        Submission.objects.filter(pk=desk.submit_messages("Hi").pk).update(
            status=status, created_at=created, started_at=started, finished_at=finished
        )
    for cost, minutes in [("0.25", 5), ("1.5", 5), (None, 5), ("2", 60), ("100", 3000)]:
        spend(desk, "m", cost, timedelta(minutes=minutes))

    slots = trends.measure(trends.PERIODS["day"])
    assert slots[-1].start == now.replace(minute=0)
    assert [(s.turns, s.failed_turns, s.backlog, s.cost) for s in slots[-4:]] == [
        *((0, 0, 1, 0), (0, 0, 2, 0), (1, 0, 2, 2), (2, 1, 1, 1.75))
    ]
    assert (slots[-1].waited, slots[-1].ran) == pytest.approx((120, 122 * 60), abs=0.01)
    shown = words(admin_client.get(listing(Overview)))
    assert_in_order(shown, "Turns 3", "Failures Turns Fibers 1", "Latency 1 h", "Backlog 1", "Cost $3.75")
    assert "no price: 1" in shown
    assert f'"{listing(Submission)}?status=error"' in admin_client.get(listing(Overview)).text
    for period, turns in [("hour", 2), ("week", 4), ("nonsense", 3)]:
        assert f"Turns {turns} " in words(admin_client.get(listing(Overview), {"period": period}))


def test_usage_is_totalled_by_model_for_what_is_selected(desk, admin_client):
    own = [spend(desk, "big", "1.25", timedelta(days=days)) for days in (0, 1, 20)]
    spend(Desk.create("other"), "free", None, timedelta())
    Usage.objects.filter(pk=own[0].pk).update(cache_read_tokens=600, cache_write_tokens=70)
    assert_in_order(
        words(admin_client.get(listing(Usage))),
        *("p:big 2 2,000 600 from cache, 70 to cache 20 $2.50", "p:free 1 1,000 10 no price"),
        *("Total 3 3,000 600 from cache, 70 to cache 30 $2.50", "1,000 600 from cache, 70 to cache 10"),
    )
    assert listed(admin_client, Usage, q="Ada", days="30") == [row.pk for row in own]


def test_the_charts_agree_with_a_site_whose_times_are_naive(transactional_db, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    Desk.create("c")
    spend(Desk("c"), "m", "1", timedelta(hours=3))
    [slot] = [slot for slot in trends.measure(trends.PERIODS["day"]) if slot.cost]
    assert slot.start <= Usage.objects.get().created_at < slot.start + timedelta(hours=1)


def test_health_is_not_green_while_an_agents_turns_all_fail(desk, admin_client):
    def verdict():
        Process.objects.record("runner", "one")
        return words(admin_client.get(listing(Overview))).partition("Runners")[0]

    for _ in range(3):
        assert "Work is getting done." in verdict()
        ran(desk.submit_messages("fail"))
    ran(Hooked("other").submit_messages("Hi"))
    assert "The last 3 turns of admin-desk all failed." in verdict()
    desk.submissions.update(error=f"{OVER_BUDGET} This day")
    assert "Work is getting done." in verdict()
    desk.submissions.update(error="Down")
    ran(desk.submit_messages("Hi"))
    assert "Work is getting done." in verdict()


@pytest.mark.parametrize("doomed", ["conversation", "owner"])
def test_erasure_keeps_the_totals_and_nothing_personal(desk, admin_client, doomed, monkeypatch):
    monkeypatch.setattr("agents_app.runtime.definitions.agents.classes", {Desk.slug: Desk})  # No budgets.
    conversation, call = Conversation.objects.get(), spend(desk, "big", "1.25", timedelta())
    admin_client.post(page(conversation), {"text": "Hello", "token": "0" * 32, "send": "send"})
    admin_client.post(page(desk.schedule(60, "note", name="order-1001 reminder"), "do", "cancel"))
    if doomed == "owner":
        desk.owner.delete()
    else:
        admin_client.post(page(conversation, "delete"), {"post": "yes"})
    assert LogEntry.objects.count() == (2 if doomed == "owner" else 3)
    assert "order-1001" not in str(list(LogEntry.objects.values()))
    assert list(Usage.objects.values_list("conversation", "submission", "owner")) == [(None, None, None)]
    assert "Cost $1.25" in words(admin_client.get(listing(Overview)))
    shown = words(admin_client.get(listing(Usage), {"agent": Desk.slug}))
    assert_in_order(shown, "p:big 1 1,000 10 $1.25", "erased")
    assert "Conversation erased" in words(admin_client.get(page(call)))
