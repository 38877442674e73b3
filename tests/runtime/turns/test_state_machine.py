"""Any sequence of public calls leaves what a few lists would."""

from dataclasses import dataclass

from django.contrib.auth.models import AnonymousUser
from django.db import transaction
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agents_app import Agent
from agents_app.testing import drain, send_as
from agents_app.wire.messages import text_of
from tests.support.generated import quick

moods = st.sampled_from(["answer", "fail", "keep silent"])
keys = st.sampled_from([None, "a", "b", "c"])


class Modelled(Agent):
    initial_state = {"hooks": [], "queued": []}

    def authorize(self, user, action):
        return True

    def on_chat_message(self, turn):
        if turn.continuation:
            return "+"
        mood = text_of(turn.messages[-1])
        return None if mood == "keep silent" else self.speak(mood)

    async def speak(self, mood):
        yield "re"
        if mood == "fail":
            raise ValueError

    def on_chat_response(self, result):
        self.update_state(lambda state: {**state, "hooks": [*state["hooks"], result.status]})

    def note(self, number):
        self.update_state(lambda state: {**state, "queued": [*state["queued"], number]})


def message(message_id, text):
    return {"id": message_id, "role": "user", "parts": [{"type": "text", "text": text}]}


@dataclass
class Turn:
    submission: object
    mood: str
    key: str | None = None
    status: str = "pending"


class Conversation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.before = transaction.savepoint()
        self.agent = Modelled("c")
        self.turns = []
        self.history = {}  # Text by the message's name, in order. A reply's name is (its turn's number,).
        self.hooks, self.queued = [], []

    def teardown(self):
        transaction.savepoint_rollback(self.before)

    @rule(mood=moods, key=keys)
    def submit(self, mood, key):
        known = next((turn for turn in self.turns if key and turn.key == key), None)
        submission = self.agent.submit_messages(mood, idempotency_key=key)
        assert submission.accepted == (known is None)
        if known:
            assert submission == known.submission
        else:
            self.turns.append(Turn(submission, mood, key))

    @rule(mood=moods)
    def send(self, mood):
        self.turns.append(Turn(send_as(AnonymousUser(), self.agent, mood), mood))

    @rule(mood=moods)
    def submit_and_roll_back(self, mood):
        with transaction.atomic():
            self.agent.submit_messages(mood)
            self.agent.persist_messages(mood)
            self.agent.queue("note", -1)
            transaction.set_rollback(True)

    @rule(mood=moods, as_function=st.booleans())
    def save(self, mood, as_function):
        result = self.agent.save_messages((lambda messages: [*messages, mood]) if as_function else mood)
        self.turns.append(Turn(self.agent.submissions.last(), mood))
        self.run_queue()
        assert (result.status, result.text) == (self.turns[-1].status, "" if mood == "keep silent" else "re")

    @rule()
    def continue_last(self):
        result = self.agent.continue_last_turn()
        self.run_queue()
        replies = [name for name in self.history if isinstance(name, tuple)]
        status = "completed" if replies else "skipped"
        self.turns.append(Turn(self.agent.submissions.last(), "", status=status))
        if replies:
            self.history[replies[-1]] += "\n\n+"
            self.hooks.append(status)
        assert result.status == status

    @rule(name=st.sampled_from("xy"), text=st.sampled_from(["one", "two"]))
    def persist(self, name, text):
        self.agent.persist_messages(message(name, text))
        self.history[name] = text

    @rule()
    def queue(self):
        self.queued.append(len(self.queued))
        self.agent.queue("note", self.queued[-1])

    @precondition(lambda self: self.turns)
    @rule(pick=st.integers(0, 9))
    def cancel(self, pick):
        turn = self.turns[pick % len(self.turns)]
        assert self.agent.cancel_submission(turn.submission.submission_id) == (turn.status == "pending")
        turn.status = "aborted" if turn.status == "pending" else turn.status

    @precondition(lambda self: self.turns)
    @rule(pick=st.integers(0, 9))
    def retry(self, pick):
        failed = [turn for turn in self.turns if turn.status == "error"] or self.turns
        turn = failed[pick % len(failed)]
        assert turn.submission.retry() == (turn.status == "error")
        if turn.status == "error":
            turn.status = "pending"

    @rule()
    def clear(self):
        self.agent.clear()
        self.history.clear()
        for turn in self.turns:
            turn.status = "skipped" if turn.status == "pending" else turn.status

    @rule()
    def drain(self):
        drain(raise_errors=False)
        self.run_queue()
        assert self.agent.state == {"hooks": self.hooks, "queued": self.queued}

    def run_queue(self):
        for number, turn in enumerate(self.turns):
            if turn.status != "pending":
                continue
            self.history.pop(number, None)  # A retry moves its input and its partial reply to the end.
            partial = self.history.pop((number,), None)
            self.history[number] = turn.mood
            if turn.mood != "keep silent":
                self.history[number,] = f"{partial}\n\n+" if partial else "re"
            turn.status = "error" if turn.mood == "fail" and not partial else "completed"
            self.hooks.append(turn.status)

    @invariant()
    def agrees(self):
        assert [text_of(message) for message in self.agent.messages] == list(self.history.values())
        assert [row.status for row in self.agent.submissions] == [turn.status for turn in self.turns]


def test_any_sequence_of_calls_agrees_with_a_simple_model(db):
    run_state_machine_as_test(Conversation, settings=quick(15, stateful_step_count=25))
