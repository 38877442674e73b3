"""Every client gets each chunk once and in order, wherever the turn runs and whatever goes wrong."""

import json

import pytest
from django.utils import timezone

from tests.live.visitors import fresh, message, roles, texts, tokens
from tests.site.agents import ProbeChat, SlowDebounce
from tests.support.processes import until


@pytest.fixture
def agent():
    return ProbeChat(fresh())


def test_5000_chunks_reach_a_fast_and_a_slow_client_whole_and_in_order(visit, agent, other_web):
    fast, slow, far = visit(agent).tab(), visit(agent).slow_tab(), visit(agent, on=other_web).tab()
    request = fast.ask("tokens=5000")
    for tab in (fast, far, slow):  # The slow one reads nothing until the turn is over.
        assert "outcome" not in tab.end_of(request)
        assert tab.tokens == list(range(5000))
        assert tab.snapshot == agent.messages


def test_a_client_that_never_reads_is_cut_off_and_holds_nobody_up(visit, agent):
    agent.persist_messages(message("x" * 4_000_000, "assistant"))
    fast, stalled = visit(agent).tab(), visit(agent).slow_tab()
    for _ in range(30):  # Each of these sends every tab a snapshot of 4 MB.
        fast.tell("chat_messages", messages=[message("a note")])
        fast.probe()
        fast.frames.clear()

    assert stalled.closed() is None
    assert len(stalled.of_type("chat_messages")) < 10  # Only what the network itself held.
    assert len(visit(agent).tab().greeting) == 31


def test_a_client_with_a_5_mb_transcript_can_still_send(visit, agent):
    agent.persist_messages([message("x" * 50_000, role) for role in ["user", "assistant"] * 50])
    visitor = visit(agent)
    tab = visitor.tab()
    assert len(json.dumps(tab.greeting)) > 5_000_000
    assert "outcome" not in tab.turn(*tab.greeting, "Hello")
    assert '"finish"' in visitor.post("chat", {"messages": [*tab.snapshot, message("Again")]}).text
    assert len(agent.messages) == 104


def test_a_message_sent_as_the_tab_closes_is_not_lost(visit, agent):
    tab = visit(agent).dial()
    tab.tell("stream_resume_request", probeId="first")
    tab.ask("Goodbye")
    tab.connection.close()
    until(lambda: roles(agent.messages) == "ua", "the reply")


def test_a_tab_on_another_process_catches_up_and_can_stop_the_turn(visit, agent, gate, other_web):
    first = visit(agent).tab()
    request = first.ask(gate.prompt())
    first.reach(3)
    first.connection.close()

    second = visit(agent, on=other_web).tab()
    assert second.probe()["id"] == request
    for _ in range(2):  # The offer comes twice, and a second ack must repeat nothing.
        second.tell("stream_resume_ack", id=request)
        second.expect("use_chat_response", replayComplete=True)
    second.tell("chat_request_cancel", id=request)

    assert second.end_of(request)["outcome"] == "aborted"
    assert second.tokens == tokens(texts(agent.messages)[-1]) == [0, 1, 2]


@pytest.mark.postgres
def test_another_process_hears_of_a_turn_that_has_said_nothing_yet(visit, agent, gate, start_web):
    agent.persist_messages(message("Welcome.", "assistant"))
    near, far = (visit(agent, on=start_web(LIVE_TURNS_IN_WEB=True, POLL_SECONDS=600)).tab() for _ in "ab")
    request = near.ask(*near.greeting, prompt := gate.prompt(hold=0))
    assert texts(far.expect("chat_messages")["messages"]) == ["Welcome.", prompt]
    gate.open()
    far.end_of(request)
    assert far.tokens == list(range(6))


def test_nothing_is_lost_or_repeated_where_a_replay_meets_the_live_stream(visit, agent, gate, other_web):
    sender = visit(agent).tab()
    request = sender.ask(f"{gate.prompt(tokens=300, hold=299)} gap_ms=2")
    joiners = []
    for count in (1, 50, 100, 150):
        sender.reach(count)
        joiners.append(visit(agent, on=other_web).tab())
        joiners[-1].tell("stream_resume_ack", id=request)
        joiners[-1].expect("use_chat_response", replayComplete=True)
    gate.open()
    for tab in joiners:
        tab.end_of(request)
        assert tab.tokens == list(range(300))


def test_a_snapshot_in_mid_stream_holds_the_reply_so_far(visit, agent, gate):
    tab = visit(agent).tab()
    tab.ask(gate.prompt())
    tab.reach(3)
    tab.ask("waiting")
    shown = tab.expect("chat_messages")["messages"]
    assert (roles(shown), tokens(texts(shown)[1])) == ("uau", [0, 1, 2])


def test_a_client_that_reconnects_while_its_send_is_debouncing_waits_and_then_gets_the_stream(visit, gate):
    agent = SlowDebounce(fresh())
    before = visit(agent).tab()
    running, waiting = before.ask(gate.prompt()), before.ask("tokens=2")
    before.probe()
    gate.open()
    before.end_of(running)
    before.connection.close()

    after = visit(agent).tab()
    assert roles(after.greeting) == "uau"
    answer = after.probe()
    assert (answer["type"], answer["id"]) == ("cf_agent_stream_pending", waiting)
    agent.submissions.filter(request_id=waiting).update(claimable_at=timezone.now())
    after.until(lambda frame: frame["type"] in ("cf_agent_stream_resuming", "cf_agent_stream_resume_none"))
    after.tell("stream_resume_ack", id=waiting)
    after.end_of(waiting)
    assert after.tokens == [0, 1]


def test_a_client_that_reconnects_while_its_send_is_queued_gets_both_replies(visit, agent, gate):
    before = visit(agent).tab()
    running, waiting = before.ask(gate.prompt()), before.ask("tokens=2")
    before.reach(3)
    before.probe()
    before.connection.close()

    after = visit(agent).tab()
    assert texts(after.greeting)[-1] == "tokens=2"
    after.tell("stream_resume_ack", id=running)
    after.reach(3)
    gate.open()
    after.end_of(waiting)
    assert after.tokens == [*range(6), 0, 1]


def test_the_next_client_sees_a_failure_that_nobody_was_there_for(visit, agent):
    submission = agent.submit_messages("tokens=9 gap_ms=20 fail_after=4")
    until(lambda: agent.submissions.get().status == "error")

    tab = visit(agent).tab()
    assert tokens(texts(tab.greeting)[-1]) == [0, 1, 2, 3]
    tab.tell("stream_resume_ack", id=tab.probe()["id"])
    end = tab.end_of(submission.request_id)
    assert (end["error"], end["body"]) == (True, "The reply could not be completed.")
    assert tab.probe()["reason"] == "idle"


def test_a_handler_that_raises_at_once_ends_the_request_with_a_safe_text(visit, agent):
    tab = visit(agent).tab()
    assert tab.turn("fail=handler")["outcome"] == "error"
    assert "secret" not in json.dumps(tab.frames)


def test_broadcasts_and_turns_come_from_a_process_that_exits_at_once(site, visit, agent, other_web):
    tabs = [visit(agent).tab(), visit(agent, on=other_web).tab()]
    code = (
        f"from tests.site.agents import ProbeChat; agent = ProbeChat({agent.name!r});"
        "agent.submit_messages('tokens=3'); agent.broadcast({'type': 'cf_agent_news'})"
    )
    site.manage("shell", "-c", code).check_returncode()
    for tab in tabs:
        tab.until(lambda _, tab=tab: tab.of_type("news") and tab.tokens == [0, 1, 2])
        tab.probe()
        assert len(tab.of_type("news")) == 1
    late = visit(agent).tab()
    late.probe()
    assert not late.of_type("news")


@pytest.mark.postgres
def test_a_stream_outlives_redis_and_broadcasts_come_back_with_it(site, visit, agent, gate, other_web):
    tab = visit(agent).tab()
    request = tab.ask(f"{gate.prompt(tokens=200, hold=150)} gap_ms=10")
    tab.reach(5)
    site.redis.kill()
    try:
        tab.reach(150)
        joiner = visit(agent, on=other_web).tab()
        joiner.tell("stream_resume_ack", id=request)
        joiner.reach(150)
    finally:
        site.redis.start().wait_for_port(site.redis.port)
    gate.open()
    for each in (tab, joiner):
        each.end_of(request)
        assert each.tokens == list(range(200))

    def both_receive():
        for each in (tab, joiner):
            each.call("announce", {"type": "cf_agent_news", "from": id(each)})
        return all(len({news["from"] for news in each.of_type("news")}) == 2 for each in (tab, joiner))

    until(both_receive, "broadcasts between the processes")
