import threading

import pytest
from django.contrib.auth.models import Group
from django.db import IntegrityError, transaction

from agents_app import Agent
from agents_app.exceptions import Conflict, InvalidInput
from agents_app.models import Conversation, Submission
from tests.support.processes import until
from tests.support.runner import texts


def test_a_submission_goes_from_pending_to_final_and_its_input_enters_as_it_starts(echo, gate, background):
    agent = echo("c")
    submission = agent.submit_messages("hold", metadata={"order": 7})
    assert (submission.accepted, submission.status, agent.messages) == (True, "pending", [])
    result = background(submission.wait)
    gate.wait_until_reached()
    assert (agent.inspect_submission(submission.submission_id).status, texts(agent)) == ("running", ["hold"])
    gate.open()
    result.result()
    record = agent.inspect_submission(submission.submission_id)
    assert (record.status, record.metadata, record.source) == ("completed", {"order": 7}, "server")
    assert [*record.messages, record.reply] == agent.messages
    assert agent.inspect_submission("unknown") is None


def test_turns_run_in_order_and_each_result_is_its_own_reply(echo, serving):
    agent = echo("c")
    submissions = [agent.submit_messages(str(n)) for n in range(12)]
    assert [submission.wait().text for submission in reversed(submissions)][::-1] == texts(agent)[1::2]
    assert texts(agent) == [text for n in range(12) for text in (str(n), f"re: {n}")]


def test_the_next_turn_starts_without_waiting_for_a_sweep(echo, settings, request):
    settings.AGENTS = {**settings.AGENTS, "POLL_SECONDS": 3600}
    request.getfixturevalue("serving")
    agent = echo("c")
    for n in range(30):  # Submitted as fast as they end, so that some meet a holder on its way out.
        agent.submit_messages(str(n))
        until(lambda n=n: agent.submissions.filter(status="completed").count() >= n)
    until(lambda: not agent.submissions.open().exists())


def test_a_rollback_leaves_nothing(echo, serving):
    with transaction.atomic():
        echo("c").submit_messages("never")
        transaction.set_rollback(True)
    assert not Conversation.objects.exists()
    assert not Submission.objects.exists()


@pytest.mark.postgres  # SQLite has one writer at a time.
def test_an_uncommitted_submission_is_not_queued(echo, background):
    agent = echo.create("c")
    with transaction.atomic():
        slow = agent.submit_messages("slow")
        assert background(agent.save_messages, "quick").result(20).text == "re: quick"
    assert slow.wait().text == "re: slow"


@pytest.mark.parametrize("name", ["idempotency_key", "submission_id"])
def test_a_known_key_or_id_returns_the_record_and_is_per_conversation(echo, name):
    first = echo("c").submit_messages("one", **{name: "k"})
    first.wait()
    again = echo("c").submit_messages("two", **{name: "k"})
    assert (again.accepted, again.submission_id, again.status) == (False, first.submission_id, "completed")
    assert echo("d").submit_messages("one", **{name: "k"}).accepted
    assert echo("c").submit_messages("one", **{name: "K"}).accepted


def test_of_simultaneous_first_calls_one_is_accepted_and_every_transaction_stays_usable(echo, background):
    together = threading.Barrier(8)

    def submit(n):
        together.wait(20)
        with transaction.atomic():
            submission = echo("c").submit_messages("hi", idempotency_key="k")
            Group.objects.create(name=str(n))
        return submission

    submissions = [call.result() for call in [background(submit, n) for n in range(8)]]
    assert sum(submission.accepted for submission in submissions) == 1
    assert len({submission.submission_id for submission in submissions}) == 1
    assert Group.objects.count() == 8


def test_a_key_and_an_id_of_different_records_conflict(echo):
    echo("c").submit_messages("one", idempotency_key="k")
    echo("c").submit_messages("two", submission_id="s")
    with pytest.raises(Conflict):
        echo("c").submit_messages("three", idempotency_key="k", submission_id="s")


@pytest.mark.parametrize("bad", [{"source": "pigeon"}, {"idempotency_key": ""}, {"metadata": object()}])
def test_a_bad_argument_is_named(echo, bad):
    with pytest.raises(InvalidInput, match=next(iter(bad))):
        echo("c").submit_messages("hi", **bad)


def test_a_retry_answers_the_same_input_after_later_turns_and_keeps_what_it_had(local):
    class Flaky(Agent):
        def on_chat_message(self, turn):
            yield "rest" if turn.continuation else "part"
            if len(turn.messages) == 1:
                raise ConnectionError

    agent = Flaky("c")
    failed = agent.submit_messages("one", idempotency_key="k")
    assert failed.wait().status == "error"
    assert agent.submit_messages("one", idempotency_key="k").status == "error"
    agent.save_messages("two")
    assert failed.retry() is True
    result = failed.wait()
    assert (result.status, result.request_id, result.error) == ("completed", failed.request_id, None)
    assert texts(agent) == ["two", "part", "one", "part\n\nrest"]
    assert failed.retry() is False


def test_the_schema_allows_one_running_turn_per_conversation(echo):
    for text in "ab":
        echo("c").submit_messages(text)
    with pytest.raises(IntegrityError):
        Submission.objects.update(status="running")


def test_no_more_turns_run_at_once_than_the_setting_allows(serving, settings):
    settings.AGENTS = {**settings.AGENTS, "CONCURRENCY": 2}
    pairs, seen = threading.Barrier(2), []

    class Counted(Agent):
        def on_chat_message(self, turn):
            seen.append(Submission.objects.running().count())
            pairs.wait(20)

    for n in range(8):
        Counted(str(n)).submit_messages("hi")
    until(lambda: Submission.objects.filter(status="completed").count() == 8)
    assert max(seen) == 2
