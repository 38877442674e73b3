"""Chunks to message: what a client builds from a stream, built the same way here."""

import json
from collections.abc import Iterable
from copy import deepcopy

from agents_app.exceptions import InvalidInput
from agents_app.wire.messages import check_part, is_tool
from agents_app.wire.text import Json

UNFINISHED_CALL = "The call was cut off before it ran."

_WHOLE_PARTS = {"file", "reasoning-file", "source-url", "source-document", "custom", "steering-message"}
_FINISH_REASONS = ("stop", "length", "content-filter", "tool-calls", "error", "other")
_STATE_AFTER = {
    "tool-input-start": "input-streaming",
    "tool-input-available": "input-available",
    "tool-input-error": "output-error",
    "tool-approval-request": "approval-requested",
    "tool-approval-response": "approval-responded",
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
    "tool-output-denied": "output-denied",
}


class Reply:
    """An assistant message that is built from chunks. Given a `base`, the chunks extend a copy of it."""

    def __init__(self, message_id: str, base: Json | None = None) -> None:
        self._message: Json = deepcopy(base) if base else {"id": message_id, "role": "assistant", "parts": []}
        self._parts: list[Json] = self._message["parts"]
        # Deltas are joined when read: appending each to the text would take quadratic time.
        self._open: dict[tuple[str, str], tuple[Json, list[str]]] = {}
        self._index_parts()
        self._inherited = len(self._parts)
        self.in_step = False
        self.finished = False
        self.finish_reason = ""

    def replay(self, bodies: Iterable[str]) -> "Reply":
        for body in bodies:
            self.apply(json.loads(body))
        return self

    @property
    def message(self) -> Json:
        for part, deltas in self._open.values():
            deltas[:] = ["".join(deltas)]
            part["text"] = deltas[0]
        return self._message

    @property
    def has_output(self) -> bool:
        """Whether the message holds anything that a reader would miss."""
        return any(map(_is_output, self.message["parts"]))

    @property
    def open_text_id(self) -> str | None:
        """The id of the text that the message ends on, if its end has not come."""
        for (kind, part_id), (part, _) in self._open.items():
            if kind == "text" and part is self._parts[-1]:
                return part_id
        return None

    def tool_state(self, call_id: str) -> str | None:
        return self._tools[call_id]["state"] if call_id in self._tools else None

    def closing_chunks(self) -> list[Json]:
        """The chunks that would end each open text and reasoning."""
        return [{"type": f"{kind}-end", "id": part_id} for kind, part_id in self._open]

    def cut_off_calls(self) -> list[Json]:
        """The chunks that would fail each tool call whose arguments never came whole."""
        return [
            {"type": "tool-output-error", "toolCallId": part["toolCallId"], "errorText": UNFINISHED_CALL}
            for part in self._parts[self._inherited :]
            if is_tool(part) and part["state"] == "input-streaming"
        ]

    def apply(self, chunk: Json) -> None:
        """Add a chunk, or raise if it would break a client's copy of the message."""
        kind = _string(chunk, "type")
        if kind.startswith(("text-", "reasoning-")) and kind not in _WHOLE_PARTS:
            self._apply_text(chunk)
        elif kind in _STATE_AFTER:
            self._apply_tool(chunk)
        elif kind == "tool-input-delta":
            self._tool(chunk)
        elif kind.startswith("data-"):
            self._apply_data(chunk)
        elif kind in _WHOLE_PARTS:
            check_part(chunk)
            self._parts.append(dict(chunk))
        elif kind in ("start-step", "finish-step"):
            self.in_step = kind == "start-step"
            if self.in_step:
                self._parts.append({"type": "step-start"})
        elif kind == "reset-step":
            self._reset_step()
        elif kind in ("start", "finish", "message-metadata"):
            self.finished = kind == "finish"
            if self.finished and (reason := chunk.get("finishReason")):
                self.finish_reason = reason if reason in _FINISH_REASONS else "other"
            if (metadata := chunk.get("messageMetadata")) is not None:
                self._message["metadata"] = _merge(self._message.get("metadata"), metadata)
        else:
            raise InvalidInput(f"{kind!r} is not a type of chunk.")

    def _index_parts(self) -> None:
        self._tools: dict[str, Json] = {part["toolCallId"]: part for part in self._parts if is_tool(part)}
        self._data = {
            (part["type"], str(part["id"])): part
            for part in self._parts
            if part["type"].startswith("data-") and part.get("id") is not None
        }

    def _reset_step(self) -> None:
        parts = self.message["parts"]
        while parts and parts[-1]["type"] != "step-start":
            parts.pop()
        self._open.clear()
        self._index_parts()
        self._inherited = min(self._inherited, len(parts))

    def _apply_text(self, chunk: Json) -> None:
        kind, _, phase = chunk["type"].partition("-")
        key = (kind, _string(chunk, "id"))
        if phase not in ("start", "delta", "end"):
            raise InvalidInput(f"{chunk['type']!r} is not a type of chunk.")
        if (phase == "start") == (key in self._open):
            raise InvalidInput(f"A {chunk['type']} chunk for {key[1]!r} is out of order.")
        if phase == "start":
            self._parts.append({"type": kind, "text": "", "state": "streaming"})
            self._open[key] = (self._parts[-1], [])
        part, deltas = self._open[key]
        if phase == "delta":
            deltas.append(_string(chunk, "delta"))
        elif phase == "end":
            part.update(text="".join(deltas), state="done")
            del self._open[key]
        if chunk.get("providerMetadata") is not None:
            part["providerMetadata"] = chunk["providerMetadata"]

    def _apply_tool(self, chunk: Json) -> None:
        kind = chunk["type"]
        if kind.startswith("tool-input-") and _string(chunk, "toolCallId") not in self._tools:
            name = _string(chunk, "toolName")
            dynamic = {"type": "dynamic-tool", "toolName": name}
            head = dynamic if chunk.get("dynamic") else {"type": f"tool-{name}"}
            self._parts.append({**head, "toolCallId": chunk["toolCallId"]})
            self._tools[chunk["toolCallId"]] = self._parts[-1]
        part = self._tool(chunk)
        part["state"] = _STATE_AFTER[kind]
        part.pop("preliminary", None)
        kept = ("input", "output", "errorText", "title", "providerExecuted", "preliminary")
        part.update({key: chunk[key] for key in kept if key in chunk})
        if kind.startswith("tool-approval-"):
            answer = {key: chunk[key] for key in ("approved", "reason") if key in chunk}
            part["approval"] = {"id": _string(chunk, "approvalId"), **answer}
        elif chunk.get("providerMetadata") is not None:
            side = "result" if part["state"].startswith("output-") else "call"
            part[f"{side}ProviderMetadata"] = chunk["providerMetadata"]

    def _tool(self, chunk: Json) -> Json:
        if (part := self._tools.get(_string(chunk, "toolCallId"))) is None:
            raise InvalidInput(f"A {chunk['type']} chunk names a call that has not started.")
        return part

    def _apply_data(self, chunk: Json) -> None:
        if chunk.get("transient"):
            return
        key = (chunk["type"], str(chunk.get("id")))
        if chunk.get("id") is not None and key in self._data:
            self._data[key]["data"] = chunk.get("data")
            return
        self._parts.append(dict(chunk))
        if chunk.get("id") is not None:
            self._data[key] = self._parts[-1]


def _is_output(part: Json) -> bool:
    if part["type"] in ("text", "reasoning"):
        return bool(part["text"] or (part["type"] == "reasoning" and part.get("providerMetadata")))
    return bool(part["type"] != "step-start")


def _string(chunk: Json, key: str) -> str:
    if not isinstance(value := chunk.get(key), str):
        raise InvalidInput(f"A {chunk.get('type', 'UI')} chunk needs a string {key!r}.")
    return value


def _merge(old: object, new: object) -> object:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: _merge(old.get(key), value) for key, value in new.items()}}
