"""The poll wakes the feeds that have missed something, and no others."""

import pytest

from agents_app.live import polling
from agents_app.live.feed import Feed
from agents_app.live.reading import Cursor, Stream
from agents_app.models import ChunkBatch, Conversation
from agents_app.models.conversation import Address
from tests.support.runner import on_runner_loop


def woken(feeds):
    events = []
    for feed in feeds:
        feed.put = lambda event, feed=feed: events.append(feed)
    on_runner_loop(lambda: polling.wake_stale(feeds))
    return events


def feed_at(address, cursor, stream=None):
    feed = Feed(address)
    feed.cursor, feed.stream = cursor, stream
    return feed


@pytest.mark.parametrize("per_statement", [3, polling.FEEDS_PER_STATEMENT])
def test_each_kind_of_change_is_found(local, monkeypatch, per_statement):
    def existing(name, agent="echo"):
        return Conversation.objects.create(agent=agent, name=name, version=5)

    def streaming(name, seen):
        row = existing(name)
        turn = row.submissions.create(submission_id=name, request_id=name)
        ChunkBatch.objects.bulk_create(ChunkBatch(submission=turn, end=end, lines="") for end in (2, 4))
        stream = Stream(version=5, pk=turn.pk, request_id=name, reply_id="reply")
        return feed_at(row.address, Cursor(row.pk, 5, 5, seen), stream)

    monkeypatch.setattr(polling, "FEEDS_PER_STATEMENT", per_statement)
    current = [
        feed_at(Address("echo", "same"), Cursor(existing("same").pk, 5)),
        feed_at(Address("echo", "unused"), Cursor()),
        feed_at(Address("echo", existing("of another agent", "other").name), Cursor()),
        feed_at(existing("not read yet").address, None),
        streaming("has all", 4),
    ]
    stale = [
        feed_at(Address("echo", "changed"), Cursor(existing("changed").pk, 4)),
        feed_at(existing("created").address, Cursor()),
        feed_at(existing("123").address, Cursor()),
        feed_at(existing('Zoë\'s "100%" \\ 😀').address, Cursor()),
        feed_at(Address("echo", "deleted"), Cursor(10**10, 0)),
        feed_at(existing("replaced").address, Cursor(10**10, 5)),
        streaming("lacks chunks", 2),
    ]
    assert woken([*current, *stale]) == stale
