"""Steps on the database's threads, awaited from the event loop."""

import asyncio
import threading
import weakref

import pytest

from agents_app.runtime.process import db_threads
from tests.support.processes import until


@pytest.fixture
def pool():
    with db_threads.Pool("test", 1, lambda: None) as pool:
        yield pool


async def test_a_cancelled_step_runs_only_if_it_had_begun(pool, caplog):
    def slow():
        began.set()
        assert go_on.wait(30)
        story.append("slow")

    story, began, go_on = [], threading.Event(), threading.Event()
    cancelled = [
        db_threads.run(pool, slow),
        db_threads.run(pool, lambda: story.append("waiting")),
        pool.submit(story.append, "submitted"),
    ]
    assert await asyncio.to_thread(began.wait, 30)
    for step in cancelled:
        step.cancel()
    go_on.set()
    assert await db_threads.run(pool, story.copy) == ["slow"]
    assert not caplog.records


def test_a_thread_outlives_a_failed_set_up_a_failed_call_and_a_closed_loop(caplog):
    async def leave_a_step():
        db_threads.run(pool, lambda: closed.wait(30))

    pool, closed = db_threads.Pool("test", 1, lambda: 1 / 0), threading.Event()
    asyncio.run(leave_a_step())
    closed.set()
    assert isinstance(pool.submit(int, "many").exception(30), ValueError)
    assert pool.submit(int, "1").result(30) == 1
    assert "could not be set up" in caplog.text
    pool.shutdown()


def test_a_pool_that_stops_finishes_its_calls_and_takes_no_more(pool):
    taken = [pool.submit(until, lambda: not pool._is_open), pool.submit(int, "1")]
    pool.shutdown()
    assert all(call.done() for call in taken)
    with pytest.raises(RuntimeError, match="have stopped"):
        pool.submit(int, "2")


def test_an_idle_thread_holds_nothing_of_its_last_call(pool):
    result = weakref.ref(pool.submit(set).result(30))
    until(lambda: result() is None, "the result to be freed")
