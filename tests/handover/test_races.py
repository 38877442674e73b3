"""Hand-overs that meet a turn which a real runner is running."""

import threading

import pytest

from agents_app.admin import handover
from agents_app.exceptions import Conflict
from agents_app.models import Conversation
from agents_app.runtime.process import db
from agents_app.testing import send_as
from tests.handover.conftest import said
from tests.support.runner import wait_for_chunks


@pytest.fixture
def held(echo, serving, gate, ada):
    """A conversation that is handed over in mid-reply, with a message sent before that and one after."""
    agent = echo.create("one", owner=ada)
    wait_for_chunks(send_as(ada, agent, "hold"))
    send_as(ada, agent, "before")
    agent.hand_over()
    echo.message_concurrency = "drop"
    send_as(ada, agent, "after")
    yield agent
    gate.open()


def test_the_running_turn_ends_and_the_queued_ones_are_left(held, gate):
    gate.open()
    assert held.wait_until_stable(timeout=30)
    assert said(held) == ["user: hold", "assistant: re: hold", "user: before", "user: after"]
    held.hand_back()
    assert held.wait_until_stable(timeout=30)
    assert said(held)[4:] == ["assistant: re: after"]


def test_a_persons_reply_stops_the_running_turn_and_follows_the_queued_messages(held, sam):
    held.reply_as(sam, "Mine.")
    held.hand_back()
    assert [turn.status for turn in held.submissions] == ["aborted", "skipped", "skipped"]
    assert said(held) == ["user: hold", "assistant: re: ", "user: before", "user: after", "Sam Lee: Mine."]


def test_a_turn_of_the_site_that_a_persons_reply_cancelled_can_be_retried(echo, serving, gate, sam):
    agent = echo("one")
    wait_for_chunks(turn := agent.submit_messages("hold"))
    agent.hand_over()
    agent.reply_as(sam, "Mine.")
    agent.hand_back()
    gate.open()
    assert (turn.retry(), turn.wait(timeout=30).status) == (True, "completed")
    assert said(agent)[:2] == ["Sam Lee: Mine.", "user: hold"]
    assert len(agent.messages) == 3


async def test_the_async_variants(echo, sam):
    agent = echo("one")
    assert await agent.ahand_over(reason="Why")
    assert await agent.ahanded_over()
    assert await agent.areply_as(sam, "Hello.")
    assert await agent.ahand_back()
    assert (await agent.ahanded_over(), len(await agent.amessages())) == (False, 1)


@pytest.mark.postgres
def test_sends_that_race_with_handing_over_and_back_are_kept_and_answered_once(
    echo, serving, background, ada
):
    agent = echo.create("one", owner=ada)
    sending = background(lambda: [send_as(ada, agent, str(number)) for number in range(20)])
    while not sending.done():
        agent.hand_over()
        agent.hand_back()
    sending.result()
    assert agent.wait_until_stable(timeout=60)
    history = said(agent)
    assert [each for each in history if each.startswith("user")] == [f"user: {n}" for n in range(20)]
    replies = [(history[i - 1], each) for i, each in enumerate(history) if each.startswith("assistant")]
    assert all(reply == asked.replace("user:", "assistant: re:") for asked, reply in replies)
    assert history[-1] == "assistant: re: 19"


@pytest.mark.postgres
def test_of_people_who_take_it_at_once_one_gets_it(echo, background, django_user_model):
    echo("one").hand_over()
    people = [django_user_model.objects.create(username=str(number)) for number in range(4)]
    row, together = Conversation.objects.get(), threading.Barrier(len(people))

    def take(user):
        together.wait()
        return db.retry_on_lock_timeout(handover.TAKE.perform, row, user)

    errors = [future.exception() for future in [background(take, user) for user in people]]
    assert Conversation.objects.get().taken_by == people[errors.index(None)]
    assert sum(isinstance(error, Conflict) for error in errors) == 3
