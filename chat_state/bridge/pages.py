"""Splits a reply's Markdown into messages that fit a platform's limit."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from chat_state.bridge import mentions

_FENCE = re.compile(r"^ {0,3}(`{3,10}|~{3,10})([^`\n]{0,40})$", re.MULTILINE)

EARLIEST_CUT = 0.75
SETTLED = 0.65
"""Where a page's length is its number of characters, it is never cut within this share of the limit."""


@dataclass(frozen=True)
class Page:
    markdown: str
    end: int | None
    """Where in the text the next page starts. None while this one may still grow."""


def page_at(text: str, start: int, *, is_whole: bool, limit: int, length: Callable[[str], int]) -> Page:
    """A code block that spans pages is closed at the end of one and opened again on the next."""
    fence = _open_fence(text, start)
    opening = f"{fence[0]}\n" if fence else ""
    room = limit
    while True:
        is_last = len(text) - start <= room
        end = len(text) if is_last else _cut(text, start, room)
        fence = None if is_last else _open_fence(text, end)
        markdown = opening + text[start:end]
        if fence:
            markdown += fence[1] if markdown.endswith("\n") else f"\n{fence[1]}"
        if start or not is_last:  # A cut can turn code into prose.
            markdown = mentions.escape(markdown, is_whole=True)
        if length(markdown) <= limit or room == 1:
            break
        room = max(int(min(room, end - start) * 0.9), 1)
    if is_last and not is_whole:
        return Page(markdown, None)
    return Page(markdown, end)


def _cut(text: str, start: int, room: int) -> int:
    for boundary in ("\n\n", "\n", ". ", " "):
        if (found := text.rfind(boundary, start + int(room * EARLIEST_CUT), start + room)) >= 0:
            return found + len(boundary)
    return start + room


def _open_fence(text: str, position: int) -> re.Match[str] | None:
    opened = None
    for line in _FENCE.finditer(text, 0, position):
        if opened is None:
            opened = line
        elif line[1].startswith(opened[1]) and not line[2].strip():
            opened = None
    return opened
