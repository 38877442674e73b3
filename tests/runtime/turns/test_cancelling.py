import pytest
from django.contrib.auth.models import AnonymousUser
from django.db import transaction

from agents_app import Agent, Signal, user_message
from agents_app.exceptions import LeaseLost
from agents_app.models import Conversation, Message
from agents_app.runtime.process import db
from agents_app.runtime.turns import sends
from agents_app.wire.requests import ChatRequest
from tests.support.processes import until
from tests.support.runner import texts, wait_for_chunks


def test_a_queued_turn_that_is_cancelled_never_enters_the_history(echo):
    agent = echo("c")
    submission = agent.submit_messages("never")
    assert agent.cancel_submission(submission.submission_id, reason="changed my mind") is True
    assert agent.cancel_submission(submission.submission_id) is False
    assert agent.cancel_submission("unknown") is False
    result = submission.wait()
    assert (result.status, result.error, agent.messages) == ("aborted", "changed my mind", [])


def test_a_running_turn_that_is_cancelled_keeps_its_partial_reply_and_frees_the_queue(echo, serving):
    agent = echo("c")
    held, following = agent.submit_messages("hold"), agent.submit_messages("next")
    wait_for_chunks(held)
    agent.cancel_submission(held.submission_id)
    assert (held.wait().status, following.wait().text) == ("aborted", "re: next")
    assert texts(agent) == ["hold", "re: ", "next", "re: next"]


@pytest.mark.parametrize("then", ["finish", "fail"])
def test_a_cancelled_turn_can_write_nothing_more(serving, gate, then):
    outcomes = []

    class Stubborn(Agent):
        def on_chat_message(self, turn):
            yield "early"
            gate.pass_()
            outcomes.append(until(lambda: turn.signal.aborted))
            for write in (self.persist_messages, self.submit_messages, self.broadcast, self.set_state):
                with pytest.raises(LeaseLost):
                    write("late")
            outcomes.append("refused")
            if then == "fail":
                raise ValueError
            yield "late"

    agent = Stubborn("c")
    submission = agent.submit_messages("hi")
    wait_for_chunks(submission)
    agent.cancel_submission(submission.submission_id)
    gate.open()
    until(lambda: outcomes == [True, "refused"])
    assert (agent.submissions.get().status, texts(agent)) == ("aborted", ["hi", "early"])


@pytest.mark.parametrize("messages", ["hold", lambda messages: "hold"])
def test_a_signal_aborts_a_running_turn(echo, gate, background, messages):
    signal = Signal()
    call = background(echo("c").save_messages, messages, signal=signal)
    gate.wait_until_reached()
    wait_for_chunks(echo("c").submissions.get())
    signal.abort()
    assert (call.result().status, call.result().text) == ("aborted", "re: ")


@pytest.mark.parametrize("messages", ["never", lambda messages: "never"])
@pytest.mark.parametrize("when", ["before the call", "while it waits"])
def test_a_signal_aborts_a_turn_before_it_starts(echo, serving, gate, background, messages, when):
    agent, signal = echo("c"), Signal()
    agent.submit_messages("hold")
    gate.wait_until_reached()
    if when == "before the call":
        signal.abort()
    call = background(agent.save_messages, messages, signal=signal)
    until(lambda: agent.submissions.count() == 2)
    signal.abort()
    assert call.result().status == "aborted"
    assert texts(agent) == ["hold"]


def test_a_handler_can_abort_its_own_turn(local):
    class Quitter(Agent):
        async def on_chat_message(self, turn):
            yield "enough"
            turn.signal.abort()

    result = Quitter("c").save_messages("hi")
    assert (result.status, result.text) == ("aborted", "enough")


def test_clearing_aborts_skips_and_deletes_but_keeps_state_and_records(echo, serving, gate):
    agent = echo("c")
    agent.set_state({"kept": True})
    running, queued = agent.submit_messages("hold"), agent.submit_messages("queued")
    wait_for_chunks(running)
    agent.clear()
    gate.open()
    assert (running.wait().status, queued.wait().status) == ("aborted", "skipped")
    assert agent.save_messages("fresh").status == "completed"
    assert (texts(agent), agent.state) == (["fresh", "re: fresh"], {"kept": True})


def test_deleting_the_conversation_ends_the_wait_and_nothing_comes_back(echo, gate, background):
    call = background(echo("c").save_messages, "hold")
    gate.wait_until_reached()
    wait_for_chunks(echo("c").submissions.get())
    Conversation.objects.all().delete()
    gate.open()
    assert call.result().status == "aborted"
    assert not Conversation.objects.exists()
    assert not Message.objects.exists()


def test_stopping_the_newest_of_overlapping_sends_keeps_the_earlier_ones(echo, serving, gate):
    echo.message_concurrency = "latest"
    agent = echo.create("c")
    for text in ("hold", "second", "third"):
        request = ChatRequest.parse(text, {"messages": [user_message(text)]}, max_bytes=1000)
        with transaction.atomic():
            sends.accept(
                agent,
                Conversation.objects.get().pk,
                request,
                user=AnonymousUser(),
                before_cutting=None,
                run_here=False,
            )
        gate.wait_until_reached()
    agent.cancel_submission("third")
    assert texts(agent) == ["hold", "second"]


@pytest.mark.postgres  # SQLite has no row locks.
def test_a_step_that_gives_way_to_a_lock_is_tried_again(echo, background, gate):
    echo("c").persist_messages("hi")

    def hold():
        with db.atomic():
            Conversation.objects.locked().get()
            gate.pass_()

    def step():
        tries.append(len(tries))
        if len(tries) > 1:
            gate.open()
        return Conversation.objects.select_for_update(nowait=len(tries) == 1).get().name

    tries, holder = [], background(hold)
    gate.wait_until_reached()
    try:
        assert db.retry_on_lock_timeout(step) == "c"
    finally:
        gate.open()
        holder.result()
    assert len(tries) > 1
