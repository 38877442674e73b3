import json
from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.http import HttpResponse

from agents_app import Agent
from agents_app.exceptions import LimitReached
from agents_app.models import Conversation, Submission
from agents_app.runtime.conversations import limits


@pytest.fixture
def limit(settings):
    def limit(**values):
        settings.AGENTS = {**settings.AGENTS, **values}

    return limit


@pytest.fixture
def minute(monkeypatch):
    """The minute that sends are counted in, which so cannot turn in the middle of a test."""
    now = [1000]
    monkeypatch.setattr(limits, "this_minute", lambda: now[0])
    return now


@pytest.fixture
def send(local, client, minute):
    class Public(Agent):
        client_can_create = True

        def on_request(self, request):
            self.submit_messages("hook", idempotency_key=request.headers["X-Id"])
            return HttpResponse()

        def note(self, payload): ...

    client.force_login(User.objects.create(username="ada"))

    def send(name, key=None):
        headers = {"Idempotency-Key": key or uuid4().hex}
        body = json.dumps({"messages": "hi"})
        return client.post(f"/agents/public/{name}/submissions", body, "application/json", headers=headers)

    send.agent = Public
    return send


def test_pending_turns_are_limited_but_a_known_key_is_still_answered(echo, limit):
    limit(MAX_PENDING_TURNS=2)
    first, _ = (echo("c").submit_messages("hi", idempotency_key=key) for key in "ab")
    with pytest.raises(LimitReached, match="2 turns waiting"):
        echo("c").submit_messages("hi")
    assert not echo("c").submit_messages("hi", idempotency_key="a").accepted
    assert echo("other").submit_messages("hi").accepted
    first.wait()
    assert echo("c").submit_messages("hi").accepted


def test_pending_fibers_are_limited(send, limit):
    limit(MAX_PENDING_FIBERS=1)
    send.agent("c").start_fiber("note", idempotency_key="a")
    with pytest.raises(LimitReached, match="1 fibers waiting"):
        send.agent("c").queue("note")
    assert not send.agent("c").start_fiber("note", idempotency_key="a").accepted


def test_a_webhook_that_is_refused_is_told_why_and_when_to_come_back(send, client, limit):
    limit(MAX_PENDING_TURNS=1)
    answers = [client.post("/agents/public/c/hook", headers={"X-Id": key}) for key in ("a", "b", "c" * 300)]
    assert [answer.status_code for answer in answers] == [200, 429, 400]
    assert answers[1]["Retry-After"] == "60"


def test_sends_to_a_conversation_are_limited_by_the_minute(send, limit, minute):
    limit(MAX_SENDS_PER_MINUTE=2)
    name = uuid4()
    assert [send(name, key).status_code for key in "abca"] == [202, 202, 429, 200]
    assert "2 a minute" in send(name).json()["error"]
    assert send(uuid4()).status_code == 202
    minute[0] += 1
    assert send(name).status_code == 202


def test_a_users_sends_are_limited_across_conversations_and_a_refusal_creates_none(send, limit):
    limit(MAX_USER_SENDS_PER_MINUTE=3)
    name = uuid4()
    assert [send(to).status_code for to in (name, name, uuid4(), name, uuid4())] == [202, 202, 202, 429, 429]
    assert (Conversation.objects.count(), Submission.objects.count()) == (2, 3)


def test_a_client_cannot_fill_the_queue_for_the_sites_own_code(send, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_SENDS", 2)
    name = uuid4()
    assert [send(name).status_code for _ in range(3)] == [202, 202, 429]
    assert send.agent(name).submit_messages("shipped").accepted


def test_a_reply_without_end_is_cut_off_and_kept(local, limit):
    class Endless(Agent):
        async def on_chat_message(self, turn):
            while True:
                yield "x" * 1000

    limit(MAX_REPLY_BYTES=10_000)
    result = Endless("c").save_messages("hi")
    assert (result.status, "MAX_REPLY_BYTES" in result.error, len(result.text)) == ("error", True, 10_000)
