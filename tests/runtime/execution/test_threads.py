"""The pool on which RPC methods and other requests run. Turns' and fibers' is in test_stuck.py."""

import asyncio
import threading

import pytest

from agents_app.runtime.execution import threads, user_code
from agents_app.runtime.worker import runner
from tests.support.processes import until


@pytest.fixture(autouse=True)
def _fresh_pool(transactional_db, monkeypatch):
    monkeypatch.setattr(threads, "_for_requests", threads._Pool("agents-request"))


async def test_four_callers_need_four_threads_however_many_calls_they_make():
    async def caller():
        return {await user_code.call(threading.current_thread) for _ in range(200)}

    assert len(set().union(*await asyncio.gather(*(caller() for _ in range(4))))) <= 4


async def test_an_idle_thread_ends_and_another_takes_the_next_call(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    first = await user_code.call(threading.current_thread)
    await asyncio.to_thread(until, lambda: not first.is_alive())
    assert await user_code.call(threading.current_thread) is not first


async def test_a_call_that_is_cancelled_while_it_waits_for_a_thread_never_runs(settings, gate):
    settings.AGENTS, ran = {**settings.AGENTS, "MAX_THREADS": 1}, []
    holding = asyncio.create_task(user_code.call(gate.pass_))
    waiting = asyncio.create_task(user_code.call(ran.append, "cancelled"))
    await asyncio.to_thread(gate.wait_until_reached)
    waiting.cancel()
    await asyncio.wait([waiting])
    gate.open()
    await asyncio.gather(holding, user_code.call(ran.append, "next"))
    assert ran == ["next"]


async def test_a_stopping_process_gives_a_request_time_to_end(gate):
    request = asyncio.create_task(user_code.call(gate.pass_))
    await asyncio.to_thread(gate.wait_until_reached)
    stopping = asyncio.create_task(runner.Runner().stop())
    await asyncio.sleep(0)
    assert not stopping.done()
    gate.open()
    await asyncio.gather(request, stopping)
