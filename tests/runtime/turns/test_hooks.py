"""`on_chat_response` and `on_start`."""

from django.db import transaction

from agents_app import Agent
from agents_app.models import Conversation, Fiber, Submission
from agents_app.wire.messages import text_of
from tests.support.processes import until
from tests.support.queues import send
from tests.support.runner import texts, wait_for_chunks


def settle():
    until(lambda: Fiber.objects.exists() and not Fiber.objects.open().exists(), "the hooks")


def test_the_hook_runs_for_every_turn_that_ran_once_its_reply_is_stored(echo, serving):
    received = []

    class Listening(echo):
        def on_chat_response(self, result):
            received.append((result.status, result.text, result.error, result.message in self.messages))

    agent = Listening("c")
    *_, held, never = [agent.submit_messages(text) for text in ("fine", "fail", "hold", "never")]
    wait_for_chunks(held)
    for submission in (never, held):
        agent.cancel_submission(submission.submission_id)
    settle()
    assert received == [
        ("completed", "re: fine", None, True),
        ("error", "re: ", "ValueError: a secret cause", True),
        ("aborted", "re: ", None, True),
    ]


def test_a_hook_can_drain_a_backlog_with_one_slot_and_calls_never_nest(echo, serving, settings):
    settings.AGENTS = {**settings.AGENTS, "CONCURRENCY": 1}
    backlog, events = ["a", "b", "c"], []

    class Draining(echo):
        def on_chat_response(self, result):
            events.append(f"enter {result.text}")
            while backlog:
                self.save_messages(backlog.pop(0))
            events.append("leave")

    Draining("c").submit_messages("go", source="webhook")
    until(lambda: len(events) == 8)
    assert events == [event for text in ("go", *"abc") for event in (f"enter re: {text}", "leave")]
    assert {submission.source for submission in Draining("c").submissions} == {"webhook"}


def test_a_slow_hook_does_not_hold_up_the_next_turn(echo, serving, gate):
    class Slow(echo):
        async def on_chat_response(self, result):
            await gate.apass()

    Slow("c").submit_messages("one")
    gate.wait_until_reached()
    assert Slow("c").save_messages("two").text == "re: two"


def test_an_exception_in_the_hook_is_recorded_and_changes_nothing_else(echo, serving):
    class Broken(echo):
        def on_chat_response(self, result):
            raise KeyError(result.text)

    assert [Broken("c").save_messages(text).status for text in "ab"] == ["completed"] * 2
    settle()
    errors = [(fiber.status, fiber.error) for fiber in Fiber.objects.order_by("pk")]
    assert errors == [("error", "KeyError: 're: a'"), ("error", "KeyError: 're: b'")]


def test_a_chain_of_hooks_stops_with_a_visible_error(echo, serving):
    class Endless(echo):
        max_chain_depth = 3

        def on_chat_response(self, result):
            self.submit_messages("again")

    Endless("c").submit_messages("go")
    stopped = until(Fiber.objects.filter(status="error").first)
    assert "max_chain_depth" in stopped.error
    assert Endless("c").submissions.count() == 4


def test_on_start_runs_once_after_the_commit_and_before_any_turn(serving):
    class Starter(Agent):
        def on_start(self):
            self.persist_messages("briefing")

        def on_chat_message(self, turn):
            return " ".join(map(text_of, turn.messages))

    agent = Starter("c")
    assert (agent.messages, agent.state, agent.wait_until_stable(), agent.clear()) == ([], None, True, None)
    assert not Conversation.objects.exists()
    with transaction.atomic():
        submission = agent.submit_messages("hi")
        assert agent.messages == []
    assert submission.wait().text == "briefing hi"
    agent.save_messages("again")
    assert texts(agent).count("briefing") == 1


def test_a_send_is_claimed_at_once_unless_on_start_or_a_turn_comes_first(echo):
    class Starter(echo):
        def on_start(self): ...

    first, second = (send(echo("c"), run_here=True) for _ in range(2))
    assert first.claim.submission.lease == Submission.objects.running().get().lease
    assert second.claim is None
    assert send(Starter("c"), run_here=True).claim is None


def test_on_start_is_tried_again_and_asks_for_nothing_twice(echo):
    attempts = []

    class Shaky(echo):
        def on_start(self):
            attempts.append(self.submit_messages("welcome").accepted)
            if len(attempts) == 1:
                self.save_messages("on_start may not wait")

    assert Shaky("c").save_messages("hi").text == "re: hi"
    assert Shaky("c").wait_until_stable()
    assert attempts == [True, False]
    assert texts(Shaky("c"))[::2] == ["hi", "welcome"]
