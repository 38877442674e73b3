"""Recognises a provider's event that adds plain text or reasoning to a part, and does nothing else."""

import re
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from agents_app.wire.text import Json

_HEAD = re.compile(rb"(event:.*\n)?data:(?=.*\Z)")
# Pydantic AI looks for thinking tags at a `<`, and removes zero-width characters from special tokens.
_NOT_PLAIN = re.compile("[<\u200b-\u200d\u2060\ufeff]")

# These differ from one event to the next, and mean nothing to the reply.
_VARYING = ("created", "obfuscation", "sequence_number")
_CHAT_FIELDS = {"id", "object", "model", "system_fingerprint", "service_tier", "choices", *_VARYING}
_RESPONSES_FIELDS = {"type", "item_id", "output_index", "content_index", "summary_index", "delta", *_VARYING}
_RESPONSES_TYPES = ("response.output_text.delta", "response.reasoning_summary_text.delta")
_MESSAGES_FIELDS = {"type", "index", "delta", *_VARYING}
_MESSAGES_TEXT = {"text_delta": "text", "thinking_delta": "thinking"}
_OTHER_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


class Delta(NamedTuple):
    text: str
    head: bytes
    """What comes before the event's JSON."""
    field: str
    envelope: Json
    """All else that the event says. Events with equal envelopes add to the same part."""

    def text_of_next(self, event: bytes) -> str | None:
        """The event's text, if it differs from this one in nothing else."""
        _, head, field, envelope = self
        if not event.startswith(head) or b"\n" in (rest := event[len(head) :]):
            return None
        try:
            holder = _holder(data := _parse(rest))
            text, holder[field] = holder[field], None
            return text if data == envelope and _is_plain(text) else None
        except _OTHER_SHAPE:
            return None

    def makes_needless(self, earlier: bytes) -> bool:
        """Whether that event only names the role, as the first of a chat completion does."""
        try:
            data = _parse(earlier.removeprefix(self.head))
            [choice] = data["choices"]
            _only(_only(choice, {"delta"})["delta"], {"role"})
            return bool({**data, "choices": self.envelope["choices"]} == self.envelope)
        except _OTHER_SHAPE:
            return False

    def like(self, event: bytes, text: str) -> bytes:
        """One of the events that followed, with this text in place of its own."""
        data = from_json(event[len(self.head) :])
        _holder(data)[self.field] = text
        return self.head + to_json(data)


def recognise(event: bytes) -> Delta | None:
    """An event's lines end in LF, except for the last, which has no end."""
    if not (head := _HEAD.match(event)):
        return None
    try:
        data = _parse(event[head.end() :])
        holder, field = _holder(data), _text_field(data)
        text, holder[field] = holder[field], None
        return Delta(text, head[0], field, data) if _is_plain(text) else None
    except _OTHER_SHAPE:
        return None


def object_of(event: bytes) -> Json | None:
    """The event's data, if that is a JSON object on one line."""
    try:
        data = from_json(event[head.end() :], cache_strings="keys") if (head := _HEAD.match(event)) else None
    except ValueError:
        return None
    return data if isinstance(data, dict) else None


def _parse(text: bytes) -> Any:
    data = from_json(text, cache_strings="keys")
    for name in _VARYING:
        if name in data:
            del data[name]
    return data


def _is_plain(text: str) -> bool:
    return bool(text) and not _NOT_PLAIN.search(text)


def _holder(data: Any) -> Any:
    """The object that has the text."""
    kind = data.get("type")
    if kind in _RESPONSES_TYPES:
        return data
    return data["delta"] if kind == "content_block_delta" else data["choices"][0]["delta"]


def _text_field(data: Any) -> str:
    """Raises if the event says more than its text."""
    kind, holder = data.get("type"), _holder(data)
    if kind in _RESPONSES_TYPES:
        _only(data, _RESPONSES_FIELDS)
        return "delta"
    if kind == "content_block_delta":
        _only(data, _MESSAGES_FIELDS)
        _only(holder, {"type", field := _MESSAGES_TEXT[holder["type"]]})
        return field
    [choice] = _only(data, _CHAT_FIELDS)["choices"]
    _only(choice, {"delta"})
    field = (
        "content" if holder.get("content") else "reasoning" if "reasoning" in holder else "reasoning_content"
    )
    _only(holder, {"role", field})
    return field


def _only(fields: Json, known: set[str]) -> Json:
    """Any other field must be empty, which rules out usage, a finish reason, an error and what is new."""
    for name in fields.keys() - known:
        if fields[name]:
            raise LookupError(name)
    return fields
