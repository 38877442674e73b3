"""Recognises a provider's event that adds plain text or reasoning to a part, and does nothing else."""

import re
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from agents_app.wire.text import Json

# It may start with the LF of a CRLF that was split across two reads.
_EVENT = re.compile(rb"\n?(event:[^\r\n]*\r?\n)?data:([^\r\n]*)\r?\n(?:\n|\r\n?)")
# Pydantic AI looks for thinking tags at a `<`, and removes zero-width characters from special tokens.
_NOT_PLAIN = re.compile("[<\u200b-\u200d\u2060\ufeff]")

# These differ from one event to the next, and mean nothing to the reply.
_VARYING = {"created", "obfuscation", "sequence_number"}
_CHAT_FIELDS = {"id", "object", "model", "system_fingerprint", "service_tier", "choices", *_VARYING}
_RESPONSES_FIELDS = {"type", "item_id", "output_index", "content_index", "summary_index", "delta", *_VARYING}
_RESPONSES_TYPES = ("response.output_text.delta", "response.reasoning_summary_text.delta")
_MESSAGES_FIELDS = {"type", "index", "delta", *_VARYING}
_MESSAGES_TEXT = {"text_delta": "text", "thinking_delta": "thinking"}


class Delta(NamedTuple):
    text: str
    envelope: object
    """All else that the event says. Events with equal envelopes add to the same part."""


def recognise(event: bytes) -> Delta | None:
    if not (found := _EVENT.fullmatch(event)):
        return None
    try:
        data = from_json(found[2], cache_strings="keys")
        for name in _VARYING:
            data.pop(name, None)
        holder, field = _find_text(data)
        text, holder[field] = holder[field], None
        return Delta(text, (found[1], field, data)) if text and not _NOT_PLAIN.search(text) else None
    except (AttributeError, LookupError, TypeError, ValueError):  # It has another shape.
        return None


def with_text(event: bytes, text: str) -> bytes:
    """A recognised event, with this text in place of its own."""
    found = _EVENT.fullmatch(event)
    assert found
    data = from_json(found[2])
    holder, field = _find_text(data)
    holder[field] = text
    return b"%sdata: %s\n\n" % (found[1] or b"", to_json(data))


def _find_text(data: Any) -> tuple[Json, str]:
    kind = data.get("type")
    if kind in _RESPONSES_TYPES:
        return _only(data, _RESPONSES_FIELDS), "delta"
    if kind == "content_block_delta":
        delta = _only(data, _MESSAGES_FIELDS)["delta"]
        field = _MESSAGES_TEXT[delta["type"]]
        return _only(delta, {"type", field}), field
    [choice] = _only(data, _CHAT_FIELDS)["choices"]
    delta = _only(choice, {"delta"})["delta"]
    field = (
        "content" if delta.get("content") else "reasoning" if "reasoning" in delta else "reasoning_content"
    )
    return _only(delta, {"role", field}), field


def _only(fields: Json, known: set[str]) -> Json:
    """Any other field must be empty, which rules out usage, a finish reason, an error and what is new."""
    for name in fields.keys() - known:
        if fields[name]:
            raise LookupError(name)
    return fields
