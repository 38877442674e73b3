"""After a crash the model is asked to go on, and some start over. This keeps the text from doubling.

Stored text is never taken back, since clients and messengers have shown it. In doubt, new text is kept too.
"""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from os.path import commonprefix

from agents_app.wire.text import Json

SAME_OPENING = 32  # Characters. Texts that begin alike for so long are taken for two tries at one reply.
SENTENCE_END = re.compile(r"[.!?]\s+|[\n\u3002\uff01\uff1f]\s*")


async def without_repetition(
    written: str, chunks: AsyncGenerator[Json, None], keep_alive: Callable[[], None]
) -> AsyncGenerator[Json, None]:
    """A step's chunks, held back until it is clear whether they continue `written` or begin it again."""
    written, said = written.lstrip(), ""
    held: list[Json] = []
    async with aclosing(chunks):
        try:
            async for chunk in chunks:
                held.append(chunk)
                keep_alive()
                if chunk["type"] == "text-delta":
                    said = (said + chunk["delta"]).lstrip()
                    if len(said) >= len(written) or not written.startswith(said):
                        break
        except Exception:  # What came before the error may matter, such as a content filter's mark.
            for chunk in _with_text(held, ""):
                yield chunk
            raise
        new = _new_text(written, said)
        for chunk in held if new is None else _with_text(held, new):
            yield chunk
        async for chunk in chunks:
            yield chunk


def _new_text(written: str, said: str) -> str | None:
    """What to add of a text that starts over. None if it may just as well be a continuation."""
    if said.startswith(written):
        return None if _is_likely_to_recur(written) else said[len(written) :]
    opening = commonprefix([written, said])  # noqa: RUF071 - these are not paths.
    # A new sentence may well begin as the first did, as in a list. The rest of a broken one does not.
    if len(opening) < SAME_OPENING or _after_last_sentence(f"{written} ") > len(written):
        return None
    return "" if opening == said else f"\n\n{said[_after_last_sentence(opening) :]}"


def _is_likely_to_recur(text: str) -> bool:
    """Digits and markup, such as the first `*` of two, or a text that is itself one thing over and over."""
    words = f"{' '.join(text.split())} "
    return not any(map(str.isalpha, text)) or words in (words * 2)[1:-1]


def _after_last_sentence(text: str) -> int:
    return max((found.end() for found in SENTENCE_END.finditer(text)), default=0)


def _with_text(chunks: list[Json], text: str) -> list[Json]:
    """The chunks, with `text` in place of all their deltas."""
    deltas = [chunk for chunk in chunks if chunk["type"] == "text-delta"]
    return [
        {**chunk, "delta": text} if chunk["type"] == "text-delta" else chunk
        for chunk in chunks
        if chunk["type"] != "text-delta" or (text and chunk is deltas[-1])
    ]
