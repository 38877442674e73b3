"""The state that clients mirror, and the methods that they may call."""

import json

import pytest

from tests.live.visitors import fresh
from tests.site.agents import ProbeChat, Remote


@pytest.fixture
def agent(new_user):
    return Remote.create(fresh(), owner=new_user())


@pytest.fixture
def tab(visit, agent):
    return visit(agent, agent.owner).tab()


def states(tab):
    return [frame["state"]["count"] for frame in tab.of_type("state")]


def test_a_clients_state_is_stored_and_sent_to_the_others_only(visit, other_web):
    agent = ProbeChat(fresh())
    setter, other = visit(agent).tab(), visit(agent, on=other_web).tab()
    setter.tell("state", state={"count": 1})
    other.expect("state")
    setter.probe()
    assert (states(setter), states(other), states(visit(agent).tab())) == ([0], [0, 1], [1])


def test_a_rejected_state_is_taken_back_without_its_cause(visit):
    tab = visit(ProbeChat(fresh())).tab()
    tab.tell("state", state={"count": -1})
    assert tab.expect("state_error")["error"] == "State update rejected"
    assert tab.expect("state")["state"] == {"count": 0}


def test_simultaneous_updates_from_two_processes_are_all_kept(visit, agent, tab, other_web):
    tabs = [tab, visit(agent, agent.owner, on=other_web).tab()]
    for number in range(20):
        tabs[number % 2].send({"type": "rpc", "id": str(number), "method": "bump"})
    for each in tabs:
        each.expect("state", state={"count": 20})
        assert states(each) == sorted(set(states(each)))


def test_sync_and_async_methods_return_and_stream(agent, tab):
    def results(*call):
        return [(answer["result"], answer["done"]) for answer in tab.call(*call)]

    assert results("add", 2, 3) == [(5, True)]
    assert results("whoami") == [(agent.owner.username, True)]
    assert results("countTo", 2) == [(1, False), (2, False), ("finished", True)]
    assert results("spell", "ab") == [("a", False), ("b", False), (None, True)]


@pytest.mark.parametrize("call", [["explode"], ["falter"]])
def test_a_failing_method_does_not_give_its_cause_away(tab, call):
    assert tab.call(*call)[-1]["error"] == "The call failed."
    assert "secret" not in json.dumps(tab.frames)


@pytest.mark.parametrize("method", ["clear", "count_to", "deploy", "issue_token", "__class__"])
def test_only_declared_methods_can_be_called(tab, method):
    assert tab.call(method)[0]["error"] == f"Method {method} does not exist"


def test_nan_in_a_result_is_null_as_in_javascript(tab):
    assert tab.call("add", float("nan"), 1)[-1]["result"] is None
