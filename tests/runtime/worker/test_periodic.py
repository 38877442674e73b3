"""The loops that a runner keeps going while it serves."""

import asyncio
import threading

from agents_app.runtime.worker import health, maintenance, runner
from tests.support.processes import until
from tests.support.runner import on_runner_loop


def test_stopping_ends_every_loop_though_one_has_failed(local, monkeypatch, caplog):
    async def failing():
        raise ValueError

    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    ended = threading.Event()
    monkeypatch.setattr(health, "report_alive_forever", failing)
    monkeypatch.setattr(maintenance, "run_forever", endless)
    on_runner_loop(lambda: runner.current().serve())
    until(lambda: "A background task failed." in caplog.messages, "the failure")
    assert not ended.is_set()
    on_runner_loop(lambda: runner.current().stop())
    until(ended.is_set, "the other loop to end")
