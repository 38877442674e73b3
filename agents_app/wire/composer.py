"""Whatever a handler yields, turned into one well-formed stream of chunks."""

import json
from collections.abc import Callable, Iterable

from agents_app.exceptions import InvalidInput
from agents_app.wire.messages import new_id
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json, checked_dumps


class Aborted(Exception):
    """The handler yielded an `abort` chunk, with this reason."""


class Composer:
    """Writes each chunk to `write`, once `reply` has accepted it.

    `resumed` means that an earlier attempt began the stream. A text part that it left open is continued, so
    that a crash does not split a sentence in two.
    """

    def __init__(
        self, reply: Reply, write: Callable[[Json], None], *, continuation: bool, resumed: bool
    ) -> None:
        self.reply = reply
        self._write = write
        self._start: Json | None = None
        if not resumed:
            self._start = {"type": "start"} | ({} if continuation else {"messageId": reply.message["id"]})
        self._finish: Json = {"type": "finish"}
        self._loose_text: str | None = None  # The part that plain strings go to.
        self._resuming = resumed
        self._step_owed = False
        self._renamed: dict[str, str] = {}

    def add(self, item: object) -> None:
        if isinstance(item, str):
            self._add_text(item)
        elif not isinstance(item, dict):
            raise InvalidInput(f"A reply is made of strings and chunk dicts, not {type(item).__name__}.")
        elif item.get("type") == "error":
            raise InvalidInput(f"The reply reported an error: {item.get('errorText')}")
        elif item.get("type") == "abort":
            raise Aborted(item.get("reason") or "")
        elif item.get("type") == "finish":
            self._finish = item
        elif item.get("type") == "start":
            if item.get("messageMetadata") is not None:
                self._add_chunk({"type": "message-metadata", "messageMetadata": item["messageMetadata"]})
        else:
            if self._loose_text and not item.get("transient"):
                self._add_chunk({"type": "text-end", "id": self._loose_text})
                self._loose_text = None
            self._add_chunk(item)

    def finish(self) -> None:
        if self._start is None:
            self._end_step()
            self._emit([self._finish])

    def _add_text(self, text: str) -> None:
        if not text:
            return
        if self._loose_text is None:
            self._loose_text = new_id()
            if not self.reply.in_step:
                self._add_chunk({"type": "start-step"})
            self._add_chunk({"type": "text-start", "id": self._loose_text})
        self._add_chunk({"type": "text-delta", "id": self._loose_text, "delta": text})

    def _add_chunk(self, chunk: Json) -> None:
        if self._resuming and self._continues_open_text(chunk):
            return
        if self._renamed and chunk.get("type") in ("text-delta", "text-end"):
            chunk = {**chunk, "id": self._renamed.get(chunk.get("id", ""), chunk.get("id"))}
        if chunk.get("type") == "start-step":
            self._end_step()
        elif chunk.get("type") == "reset-step":
            self._renamed.clear()
        if self._start is not None:
            start, self._start = self._start, None
            self._emit([start])
        self._emit([chunk])

    def _continues_open_text(self, chunk: Json) -> bool:
        """Absorb the chunks that would open a new text where the last attempt left one open."""
        open_text = self.reply.open_text_id
        if open_text and chunk.get("type") == "start-step":
            self._step_owed = True
            return True
        self._resuming = False
        if open_text and chunk.get("type") == "text-start":
            self._renamed[chunk.get("id", "")] = open_text
            return True
        self._emit(self.reply.closing_chunks())
        if self._step_owed:
            self._add_chunk({"type": "start-step"})
        return False

    def _end_step(self) -> None:
        self._emit(self.reply.closing_chunks() + self.reply.cut_off_calls())
        if self.reply.in_step:
            self._emit([{"type": "finish-step"}])

    def _emit(self, chunks: Iterable[Json]) -> None:
        for chunk in chunks:
            self.reply.apply(own := _copy(chunk))
            self._write(own)


def _copy(chunk: Json) -> Json:
    """As it will read back, and so that the handler's later edits to its dict are not seen."""
    if {*map(type, chunk), *map(type, chunk.values())} == {str}:
        return dict(chunk)
    copy: Json = json.loads(checked_dumps(chunk, "A chunk"))
    return copy
