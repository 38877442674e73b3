"""Properties of chunks and text, on generated input."""

import json
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st

from agents_app.exceptions import InvalidInput
from agents_app.wire.composer import Composer
from agents_app.wire.messages import as_messages, text_of
from agents_app.wire.pending import PendingChunks
from agents_app.wire.replay import chunks_of
from agents_app.wire.reply import Reply
from agents_app.wire.text import dumps, plain
from tests.support.generated import any_text, damaged, quick

data = st.builds(lambda id, n: {"type": "data-x", "id": id, "data": n}, st.sampled_from("ab"), st.integers())
items = st.lists(any_text | data | st.just({"type": "start-step"}), max_size=12)


def compose(new_items, log):
    reply = Reply("id").replay(log)
    composer = Composer(reply, lambda chunk: log.append(dumps(chunk)), continuation=False, resumed=bool(log))
    for item in new_items:
        composer.add(item)
    return composer


@quick(150)
@given(any_text)
def test_any_text_is_stored_losslessly_in_a_form_that_databases_take(text):
    stored = dumps(text)
    assert json.loads(stored) == text
    assert plain(stored) == stored
    assert "\n" not in stored
    assert b"\0" not in plain(text).encode()


@quick(150)
@given(items)
def test_the_log_rebuilds_the_message_and_holds_all_of_the_text(yielded):
    composer = compose(yielded, log := [])
    composer.finish()
    assert Reply("id").replay(log).message == composer.reply.message
    parts = composer.reply.message["parts"]
    assert "".join(p["text"] for p in parts if p["type"] == "text") == "".join(
        i for i in yielded if isinstance(i, str)
    )
    assert all(part.get("state") != "streaming" for part in parts)
    assert {p["id"]: p["data"] for p in parts if "data" in p} == {
        i["id"]: i["data"] for i in yielded if isinstance(i, dict) and "id" in i
    }


@quick(150)
@given(st.lists(st.lists(any_text, max_size=4), min_size=1, max_size=5))
def test_text_that_several_attempts_wrote_reads_as_one(attempts):
    log = []
    for pieces in attempts:
        composer = compose(pieces, log)
    composer.finish()
    assert text_of(Reply("id").replay(log).message) == "".join(map("".join, attempts))
    assert sum('"type":"start"' in body for body in log) == bool(log)


CALL = {"toolCallId": "c"}
STREAM = [
    {"type": "start", "messageMetadata": {"a": 1}},
    {"type": "start-step"},
    {"type": "reasoning-start", "id": "r"},
    {"type": "reasoning-delta", "id": "r", "delta": "hm", "providerMetadata": {"p": {"signature": "s"}}},
    {"type": "text-start", "id": "t"},
    {"type": "text-delta", "id": "t", "delta": "hi"},
    {"type": "text-end", "id": "t"},
    {"type": "tool-input-start", **CALL, "toolName": "f"},
    {"type": "tool-input-delta", **CALL, "inputTextDelta": "{}"},
    {"type": "tool-input-available", **CALL, "toolName": "f", "input": {}},
    {"type": "tool-approval-request", **CALL, "approvalId": "c"},
    {"type": "tool-output-available", **CALL, "output": 1},
    {"type": "file", "url": "data:,", "mediaType": "text/plain"},
    {"type": "data-x", "id": "d", "data": 1},
    {"type": "steering-message", "id": "s", "parts": []},
    {"type": "reset-step"},
    {"type": "finish"},
]


def test_a_step_that_is_reset_leaves_nothing_and_its_ids_may_come_again():
    step = STREAM[2:-2]
    reset = compose(["Kept.", STREAM[1], *step, {"type": "reset-step"}, *step], log := [])
    assert Reply("id").replay(log).message == reset.reply.message
    assert reset.reply.message == compose(["Kept.", STREAM[1], *step], []).reply.message


@quick(600)
@example([{"type": "data-x", "data": float("inf")}])
@given(damaged(STREAM).filter(lambda value: isinstance(value, list)) | st.permutations(STREAM))
def test_any_chunks_are_refused_by_name_or_leave_a_log_that_builds_a_valid_message(chunks):
    composer = compose([], log := [])
    with suppress(InvalidInput):
        for chunk in chunks:
            composer.add(chunk)
        composer.finish()
    message = Reply("id").replay(log).message
    assert as_messages(message) == [message]
    assert text_of(Reply("id").replay(map(dumps, chunks_of(message))).message) == text_of(message)


@quick(100)
@given(items, st.randoms(use_true_random=False))
def test_joined_deltas_build_the_same_message_wherever_the_commits_fall(new_items, random):
    def write(chunk):
        pending.add(chunk)
        if random.random() < 0.2:
            length = len(log) + len(pending)
            log.extend(pending.take())
            assert (len(log), sum(map(len, log))) == (length, pending.size)

    pending, log = PendingChunks(size=0), []
    composer = Composer(Reply("id"), write, continuation=False, resumed=False)
    for item in new_items:
        composer.add(item)
    composer.finish()
    assert dumps(Reply("id").replay(log + pending.take()).message) == dumps(
        json.loads(dumps(composer.reply.message))
    )
