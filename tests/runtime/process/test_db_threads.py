"""Steps on the database's threads, awaited from the event loop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from agents_app.runtime.process import db_threads


async def test_a_cancelled_step_runs_only_if_it_had_begun(caplog):
    def slow():
        began.set()
        assert go_on.wait(30)
        story.append("slow")

    story, began, go_on = [], threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        cancelled = [db_threads.run(pool, slow), db_threads.run(pool, lambda: story.append("waiting"))]
        assert await asyncio.to_thread(began.wait, 30)
        for step in cancelled:
            step.cancel()
        go_on.set()
        assert await db_threads.run(pool, story.copy) == ["slow"]
    assert not caplog.records
