"""Keeps a reply's Markdown from notifying anyone, by breaking each mention with a zero-width space."""

import re
from collections.abc import Iterator

from agents_app.wire.text import plain

# Each match ends where the space goes.
# These work even in code: the markup of Slack, Discord, Google Chat and Teams, mass mentions, Telegram's
# own tags, which can draw a button that approves a call, and the SDK's emoji placeholder, which can
# spell any word.
_ANYWHERE = re.compile(
    r"<(?=\\?!(?:channel|everyone|group|here|subteam)|\\?@|users/|at>|tg-)"
    r"|@(?=(?:channel|everyone|here)\b(?!\.\w))"
    r"|\{(?=\{emoji:)",
    re.IGNORECASE,
)
# A name, Telegram's link to a user, and the character references that can spell either.
_IN_PROSE = re.compile(r"(?<![A-Za-z0-9])@(?=[^\s\u200b])|\b[Tt][Gg]\\?(?=:)|&(?=#|commat;|colon;)")
_UNFINISHED = re.compile(r"(?:[<@{&][\w\\!@&/.{]{0,10}|[\ud800-\udbff])\Z")

# What must stay as it is to be copied or opened. Only the forms that every Markdown parser reads alike
# count: after a `stray` backtick or HTML tag, parsers may disagree about where code is.
_VERBATIM = re.compile(
    r"^(?P<indent> *)```[\w+#.-]*\n(?:(?:(?P=indent)(?:(?!```).)*)?\n)*+(?P=indent)```(?= *\n)"
    r"|(?<!\\)`[^`\n|]+`(?=[^`])"
    r"|(?<![^\s(<])https?://[A-Za-z0-9.-]+\.[A-Za-z]{2,}/[A-Za-z0-9./%@+=?#-]*"
    r"|(?P<stray>`|~~~|<(?!https?://)\S)",
    re.MULTILINE,
)


def escape(text: str, *, is_whole: bool) -> str:
    """A prefix's result is a prefix of the whole's: what more text could change is held back."""
    held = None if is_whole else _UNFINISHED.search(text, max(len(text) - 11, 0))
    end = held.start() if held else len(text)
    marks = {found.end() for found in _ANYWHERE.finditer(text)}
    for start, stop, is_certain in _prose(f"{text}\n" if is_whole else text):
        for found in _IN_PROSE.finditer(text, start, stop + 1):
            if not (is_certain or is_whole):  # It may turn out to be code.
                end = min(end, found.end())
                break
            if found.end() <= stop:
                marks.add(found.end())
    cuts = sorted(mark for mark in marks if mark <= end)
    return plain("\u200b".join(text[a:b] for a, b in zip([0, *cuts], [*cuts, end], strict=True)))


def _prose(text: str) -> Iterator[tuple[int, int, bool]]:
    """The start and end of each stretch that is not verbatim, and whether more text would leave it so."""
    start = 0
    for found in _VERBATIM.finditer(text):
        yield start, found.start(), True
        if found["stray"]:
            yield found.start(), len(text), False
            return
        start = found.end()
    yield start, len(text), True
