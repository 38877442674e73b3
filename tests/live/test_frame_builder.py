import json

import pytest

from agents_app.live.frame_builder import FrameBuilder
from agents_app.live.reading import Ending, Stream, Update


def stream(name):
    fields = {"version": 1, "pk": 1, "continuation": False, "interrupted_at": None}
    return Stream(request_id=name, reply_id=name, bodies=['{"type":"start"}'], **fields)


@pytest.mark.parametrize("followed", [False, True])
def test_a_client_has_the_stored_order_again_before_the_next_reply_begins(followed):
    """At an end frame it may move that reply past a waiting send, and would put the next one after it."""
    ending = Ending(request_id="a", status="completed", error="", message_ids=[], stream=stream("a"))
    update = Update(
        endings=[ending], history_changed=True, stream=stream("b") if followed else None, chunks=1
    )
    sent = [json.loads(frame) for frame in FrameBuilder(for_widget=False).update(update)]
    story = ["end" if frame.get("done") else frame.get("id", "snapshot") for frame in sent]
    assert story == ["a", "snapshot", "end", *["snapshot", "b"] * followed]
