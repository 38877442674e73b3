import asyncio

import pytest

from agents_app import Agent
from agents_app.llm import pacing
from agents_app.models import Submission
from tests.live.visitors import tokens


def test_a_busy_process_reads_a_reply_in_large_pieces_and_loses_none(local, mock_llm, monkeypatch):
    class Plain(Agent):
        model = mock_llm

    monkeypatch.setattr(pacing, "UNPACED_STREAMS", 0)
    monkeypatch.setattr(pacing, "MAX_READS_PER_SECOND", pacing.BATCH / 0.3)
    for name in ("first", "on the same connection"):
        assert tokens(Plain(name).save_messages("tokens=40 gap_ms=5").text) == list(range(40))
    assert Submission.objects.last().chunks.count() < 20


async def test_after_a_slow_commit_more_streams_are_read_at_once(monkeypatch):
    monkeypatch.setattr(pacing, "UNPACED_STREAMS", 0)
    pacer = pacing.Pacer()
    pacer.hold_reads()
    streams = [pacer.join() for _ in range(2 * pacing.BATCH)]
    await streams[0]
    assert all(stream.done() for stream in streams)


@pytest.mark.parametrize(("streams", "rate"), [(50, 2000), (300, 3000), (2000, 5000)])
async def test_more_streams_are_read_faster_up_to_a_limit(streams, rate):
    pacer = pacing.Pacer()
    released = list(filter(None, [pacer.join() for _ in range(streams)]))
    assert pacer.reads_per_second == pytest.approx(rate)
    await asyncio.gather(*released)
