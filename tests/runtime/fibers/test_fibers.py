"""Fibers and the queue."""

import asyncio
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.db.models import F

from agents_app import Agent, get_current_agent
from agents_app.exceptions import GiveUp, InvalidInput, WouldDeadlock
from agents_app.models import Conversation, Fiber, Message
from agents_app.runtime.fibers import fiber_attempt
from tests.support.processes import until
from tests.support.runner import texts, wait_for_chunks


def finished(fiber):
    until(lambda: fiber.refresh_from_db() or not fiber.is_open, "the fiber to end")
    return fiber


@pytest.fixture
def calls():
    return []


@pytest.fixture
def worker(echo, calls, gate, monkeypatch):
    monkeypatch.setattr(fiber_attempt, "backoff", lambda attempt: 0.01)

    class Worker(echo):
        def note(self, payload):
            calls.append(payload)

        async def fail(self, payload):
            calls.append(payload)
            raise GiveUp("hopeless") if payload == "for good" else ValueError(payload)

        def ask(self, payload):
            calls.append(self.save_messages(payload, signal=self.fiber.signal).status)

        async def spin(self, payload):
            await self.fiber.astash({"began": get_current_agent().name})
            await gate.apass()
            while not self.fiber.signal.aborted:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            calls.append("noticed")

        def bare(self): ...

    return Worker("c")


def test_a_fiber_runs_once_per_key_and_can_be_waited_for(worker, calls):
    first = worker.start_fiber(worker.note, {"n": 1}, idempotency_key="k", metadata="m")
    assert (first.accepted, first.status, calls) == (True, "pending", [])
    again = worker.start_fiber("note", {"n": 2}, idempotency_key="k", wait_for_completion=True)
    assert (again.accepted, again.fiber_id, again.status, calls) == (
        False,
        first.fiber_id,
        "completed",
        [{"n": 1}],
    )
    assert worker.inspect_fiber(first.fiber_id).metadata == "m"


async def test_the_async_variant_waits_or_not(worker):
    assert (await worker.astart_fiber("note")).status == "pending"
    failed = await worker.astart_fiber("fail", "boom", wait_for_completion=True)
    assert (failed.status, failed.error, failed.attempts) == ("error", "ValueError: boom", 1)


def test_background_work_rolls_back_with_the_caller(worker, serving):
    with transaction.atomic():
        for start in (worker.start_fiber, worker.queue, worker.run_workflow):
            start("note")
        worker.schedule(0, "note")
        with pytest.raises(WouldDeadlock):
            worker.start_fiber("note", wait_for_completion=True)
        transaction.set_rollback(True)
    assert not Conversation.objects.exists()


@pytest.mark.parametrize(
    ("callback", "payload", "cause"),
    [
        ("ntoe", None, "Did you mean 'note'"),
        (lambda payload: None, None, "not a method"),
        (print, None, "not a method"),
        ("messages", None, "not a method"),
        ("bare", None, "one argument"),
        ("on_chat_message", None, "generator"),
        ("note", {"at": object()}, "payload is not JSON"),
    ],
)
def test_a_bad_callback_or_payload_raises_at_once(worker, callback, payload, cause):
    for start in (worker.start_fiber, worker.queue, worker.run_workflow, lambda *a: worker.schedule(5, *a)):
        with pytest.raises(InvalidInput, match=cause):
            start(callback, payload)
    assert not Conversation.objects.exists()


def test_a_cancel_is_cooperative_and_final(worker, serving, gate, calls):
    fiber = worker.start_fiber("spin")
    gate.wait_until_reached()
    gate.open()
    assert worker.cancel_fiber(fiber.fiber_id, reason="enough") is True
    until(lambda: calls == ["noticed"])
    assert (worker.cancel_fiber(fiber.fiber_id), finished(fiber).resume()) == (False, False)
    assert (fiber.status, fiber.error, fiber.snapshot) == ("aborted", "enough", {"began": "c"})


def test_cancelling_a_fiber_aborts_the_turn_that_was_given_its_signal(worker, serving, gate, calls):
    fiber = worker.start_fiber("ask", "hold")
    gate.wait_until_reached()
    wait_for_chunks(worker.submissions.get())
    worker.cancel_fiber(fiber.fiber_id)
    until(lambda: calls == ["aborted"])
    assert worker.submissions.get().status == "aborted"


def test_a_fiber_that_a_turn_waits_for_cannot_wait_for_a_turn(worker):
    class Tangled(type(worker)):
        def on_chat_message(self, turn):
            return self.start_fiber("ask", "inner", wait_for_completion=True).error

    assert "WouldDeadlock" in Tangled("c").save_messages("hi").text


def test_queue_items_run_in_order_and_one_that_fails_for_good_blocks_nothing(worker, serving, calls):
    with transaction.atomic():
        items = [worker.queue("note", 1), worker.queue("fail", 2), worker.queue("fail", 3, retry=1)]
        items += [worker.queue("fail", "for good"), worker.queue("note", 4)]
    assert [finished(item).status for item in items] == ["completed", "error", "error", "error", "completed"]
    assert calls == [1, 2, 2, 2, 3, "for good", 4]
    assert (items[1].attempts, items[1].error) == (3, "ValueError: 2")
    assert items[2].resume() is True
    assert (finished(items[2]).status, calls[-1]) == ("error", 3)


def test_a_removed_callback_or_a_corrupt_payload_fails_only_that_item(worker, serving, calls):
    with transaction.atomic():
        removed, corrupt, fine = (worker.queue("note", n) for n in range(3))
        Fiber.objects.filter(pk=removed.pk).update(callback="gone", created_at="2020-01-01T00:00Z")
        with connection.cursor() as cursor:
            cursor.execute("UPDATE agents_app_fiber SET payload = '{oops' WHERE id = %s", [corrupt.pk])
    finished(fine)
    errors = list(worker.fibers.values_list("error", flat=True))
    assert ("'gone'" in errors[0], "JSONDecodeError" in errors[1], calls) == (True, True, [2])


def test_a_retried_callback_asks_for_nothing_twice_but_tries_a_failed_turn_afresh(worker, serving):
    attempts = []

    class Retried(type(worker)):
        def on_chat_message(self, turn):
            attempts.append(turn.messages[-1]["parts"][0]["text"])
            return 1 / 0 if attempts == ["one", "two"] else "ok"

        def both(self, payload):
            self.queue("note")
            assert [self.save_messages(text).status for text in ("one", "two")] == ["completed"] * 2

    agent = Retried("c")
    assert finished(agent.queue("both")).status == "completed"
    assert (attempts, texts(agent)) == (["one", "two", "two"], ["one", "ok", "two", "ok"])
    assert agent.fibers.count() == 2


def test_a_retry_that_goes_on_from_a_snapshot_gets_its_own_turns(worker, serving):
    class Listing(type(worker)):
        def each(self, items):
            for index in range(self.fiber.snapshot or 0, len(items)):
                self.save_messages(items[index])
                if index == 1 and self.fiber.attempt == 1:
                    raise ConnectionError
                self.fiber.stash(index + 1)

    finished(Listing("c").queue("each", ["a", "b", "c"]))
    assert texts(Listing("c"))[::2] == ["a", "b", "c"]


def test_a_sub_agent_has_its_own_history_is_closed_to_clients_and_goes_with_its_parent(echo):
    class Boss(Agent):
        def on_chat_message(self, turn):
            return self.sub_agent(echo, "research").save_messages("look").text

    owner = User.objects.create(username="ada")
    boss = Boss.create("c", owner=owner)
    assert boss.save_messages("hi").text == "re: look"
    child = boss.sub_agent(echo, "research")
    assert (texts(child), child.owner, child.parent.name, boss.parent) == (
        ["look", "re: look"],
        owner,
        "c",
        None,
    )
    assert child.authorize(owner, "read") is False
    assert Boss("d").sub_agent(echo, "research").messages == []
    owner.delete()
    assert (Message.objects.count(), get_current_agent()) == (0, None)


def test_a_persons_turn_does_not_wait_for_a_slot(worker, serving, gate, settings):
    settings.AGENTS = {**settings.AGENTS, "CONCURRENCY": 1}
    worker.start_fiber("spin")
    gate.wait_until_reached()
    digest = type(worker)("other").submit_messages("digest")
    live = worker.submit_messages("hello", source="client")
    until(lambda: worker.inspect_submission(live.submission_id).status == "completed")
    digest.refresh_from_db()
    assert digest.status == "pending"


def test_nor_does_the_on_start_that_it_waits_for(worker, serving, gate, settings):
    class Fresh(type(worker)):
        def on_start(self): ...

    settings.AGENTS = {**settings.AGENTS, "CONCURRENCY": 1}
    worker.start_fiber("spin")
    gate.wait_until_reached()
    Fresh("c").submit_messages("hello", source="client")
    until(lambda: texts(Fresh("c")) == ["hello", "re: hello"])


@pytest.mark.parametrize("reads_snapshot", [False, True])
def test_a_retry_that_stashes_and_schedules_the_same_again_starts_nothing_twice(
    worker, serving, calls, reads_snapshot
):
    class Stashing(type(worker)):
        def work(self, payload):
            if not (reads_snapshot and self.fiber.snapshot):
                assert self.save_messages("a").text == "re: a"
            self.fiber.stash("halfway")
            assert self.save_messages("b").text == "re: b"
            self.schedule(0, "note", "once")
            until(lambda: calls)
            if self.fiber.attempt < 3:
                raise ConnectionError

    agent = Stashing("c")
    assert finished(agent.queue("work")).status == "completed"
    assert (texts(agent)[::2], calls, agent.schedules.count()) == (["a", "b"], ["once"], 0)


def test_a_strangers_text_stays_untrusted_through_a_schedule(worker, serving):
    class Reminding(type(worker)):
        def on_chat_response(self, result):
            if result.text == "re: remind me":
                self.schedule(0, "ask", "reminder")

    Reminding("c").submit_messages("remind me", source="email")
    until(lambda: Reminding("c").submissions.count() == 2)
    assert Reminding("c").submissions.last().source == "email"


def test_a_sub_agents_fiber_that_a_turn_waits_for_cannot_wait_for_its_parent(worker):
    class Asker(Agent):
        def on_chat_message(self, turn):
            return self.sub_agent(Asker, "child").start_fiber("ask_parent", wait_for_completion=True).error

        def ask_parent(self, payload):
            self.parent.save_messages("inner")

    assert "WouldDeadlock" in Asker("c").save_messages("hi").text


@pytest.mark.postgres  # SQLite has one writer at a time.
def test_a_cancel_gives_way_to_a_callbacks_transaction_instead_of_deadlocking(
    worker, serving, gate, background
):

    class Transacting(type(worker)):
        def work(self, payload):
            with transaction.atomic():
                self.submit_messages("hi")
                gate.pass_()
                self.set_state("written")
            until(lambda: self.fiber.signal.aborted)

    def cancel_is_blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()

    fiber = Transacting("c").start_fiber("work")
    gate.wait_until_reached()
    cancel = background(Transacting("c").cancel_fiber, fiber.fiber_id)
    until(cancel_is_blocked)
    gate.open()
    assert (cancel.result(), finished(fiber).status, Transacting("c").state) == (True, "aborted", "written")


def test_a_job_that_dies_each_time_it_is_resumed_fails_in_the_end(worker, request):
    class Resuming(type(worker)):
        def on_fiber_recovered(self, fiber):
            with transaction.atomic():  # It is resumed, claimed, and at once as good as dead again.
                fiber.resume()
                die(fiber)

    def die(fiber):
        Fiber.objects.filter(pk=fiber.pk).update(
            status="running", lease_token=uuid4(), overdue=True, claims=F("claims") + 1
        )

    die(fiber := Resuming("c").start_fiber("note"))
    request.getfixturevalue("serving")
    until(Fiber.objects.filter(pk=fiber.pk, status="error", error__contains="5 times").exists)
