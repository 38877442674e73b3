"""Approvals through real sockets. On PostgreSQL, the turns run on a Celery worker."""

import pytest
from django.contrib.auth.models import Group

from agents_app.models import ToolCall
from agents_app.runtime.tools.pending_calls import NOT_RUN
from tests.live.visitors import fresh
from tests.site.agents import Staffed


@pytest.fixture
def agent(site, new_user):
    return Staffed.create(fresh(), owner=new_user())


def ask(tab, agent, tool):
    tab.turn(f"tool={tool} tokens=2")
    return agent.approvals.get().call_id


def test_of_two_simultaneous_answers_one_counts_and_the_other_is_told(agent, visit, new_user, other_web):
    customer = visit(agent, agent.owner).tab(query="widget=1")
    approvers = [new_user(is_staff=True, is_superuser=True) for _ in range(2)]
    tabs = [visit(agent, approvers[0]).tab(), visit(agent, approvers[1], on=other_web).tab()]
    call_id = ask(customer, agent, "promote")
    for tab in tabs:
        tab.tell("tool_approval", toolCallId=call_id, approved=True)
    assert customer.end_of().get("outcome") is None
    winner = ToolCall.objects.get(call_id=call_id).answered_by
    for approver, tab in zip(approvers, tabs, strict=True):
        tab.probe()
        told = [] if approver == winner else [f"It was already approved by {winner.username}."]
        assert [frame["error"] for frame in tab.of_type("error")] == told
    assert (Group.objects.filter(name=f"{agent.name} staging").count(), agent.submissions.count()) == (1, 2)
    assert "'answeredBy': 'staff'" in str(customer.snapshot)
    assert winner.username not in str(customer.frames)


def test_stop_while_an_approved_turn_waits(agent, visit, new_user):
    tab = visit(agent, agent.owner).tab(query="widget=1")
    call_id = ask(tab, agent, "promote")
    agent.approve_for_later(new_user(is_superuser=True))
    waiting = tab.until(lambda frame: frame["type"] == "widget_turn")
    assert (waiting["typed"], waiting["begun"]) == (True, False)
    tab.tell("chat_request_cancel", id=waiting["id"])
    assert tab.end_of(waiting["id"])["outcome"] == "aborted"
    assert tab.turn("tokens=1").get("outcome") is None
    call = ToolCall.objects.get(call_id=call_id)
    assert (call.approved, call.status, call.error) == (True, "failed", NOT_RUN)
    assert tab.snapshot[1]["parts"][-1]["details"]["state"] == "not-run"
    assert not Group.objects.filter(name=f"{agent.name} staging").exists()


def test_a_tool_can_forbid_its_sender_and_its_owner_to_approve(site, visit, new_user):
    owner, sender, third = (new_user(is_staff=True, is_superuser=True) for _ in range(3))
    agent = Staffed.create(fresh(), owner=owner)
    call_id = ask(visit(agent, sender).tab(), agent, "refund")
    for user in (owner, sender):
        (tab := visit(agent, user).tab()).tell("tool_approval", toolCallId=call_id, approved=True)
        assert "someone else must approve" in tab.expect("error")["error"]
    assert agent.answer_approval(call_id, True, user=third)
    tab.end_of()


def test_only_its_sender_may_try_a_turn_again(agent, visit, new_user):
    tab = visit(agent, agent.owner).tab(query="widget=1")
    request_id = tab.turn("fail=handler")["id"]
    other = visit(agent, new_user(is_staff=True)).tab(query="widget=1")
    assert [each.snapshot[0]["outcome"]["retry"] for each in (tab, other)] == [True, False]
    other.send(retry := {"type": "widget_retry", "id": tab.snapshot[0]["id"]})
    assert "may not" in other.expect("error")["error"]
    tab.send(retry)
    assert tab.end_of(request_id)["error"]
    assert "secret" not in str(tab.frames + other.frames)
