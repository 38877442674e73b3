"""Chunks that wait to be stored. Deltas that follow one another become one chunk, and so one frame."""

from agents_app.wire.text import Json, dumps


def is_plain_delta(chunk: Json) -> bool:
    """Whether it holds nothing but more of a text or a reasoning."""
    return chunk.keys() == {"type", "id", "delta"} and chunk["type"] in ("text-delta", "reasoning-delta")


class PendingChunks:
    def __init__(self, *, size: int) -> None:
        self.size = size
        """Of all of the turn's JSON so far, in characters. A delta that waits counts as its text."""
        self.added = 0
        """How many chunks have come since the last were taken."""
        self._bodies: list[str] = []
        self._part: tuple[str, str] | None = None
        self._deltas: list[str] = []

    def __len__(self) -> int:
        return len(self._bodies) + self.ends_in_delta

    @property
    def ends_in_delta(self) -> bool:
        return self._part is not None

    def add(self, chunk: Json) -> None:
        self.added += 1
        part = (chunk["type"], chunk["id"]) if is_plain_delta(chunk) else None
        if part != self._part:
            self._join_deltas()
            self._part = part
        if part:
            self._deltas.append(chunk["delta"])
            self.size += len(chunk["delta"])
        else:
            self._append(dumps(chunk))

    def take(self) -> list[str]:
        """Their JSON."""
        self._join_deltas()
        bodies, self._bodies, self.added = self._bodies, [], 0
        return bodies

    def _join_deltas(self) -> None:
        if self._part:
            text = "".join(self._deltas)
            self.size -= len(text)
            kind, part_id = self._part  # Strings are several times quicker to encode than an object.
            self._append(f'{{"type":"{kind}","id":{dumps(part_id)},"delta":{dumps(text)}}}')
            self._part, self._deltas = None, []

    def _append(self, body: str) -> None:
        self._bodies.append(body)
        self.size += len(body)
