"""Finds what is new in a reply. Where that is in doubt, text is kept: repeating history only costs tokens."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import groupby, takewhile

import quotequail

# quotequail's time grows with the square of the lines that it is given, and of their length.
SEARCHED_LINES, SEARCHED_WIDTH = 400, 300
COMPARED_WORDS = 1000  # So does difflib's.
CONTEXT_LINES = 3

_REPLY = re.compile(r"(re|aw|sv|antw|odp|res|rif|r|ynt|ответ|回复|答复|回覆) ?(\[\d+\])?[:\uff1a]\s*", re.I)
_FORWARD = re.compile(r"(fwd?|wg|tr|rv|enc|vb|vl|i|pd|doorst|转发|轉寄) ?[:\uff1a]", re.I)
# What tells a mail program's "On … wrote:" from a person's: an address, or a date with a time.
_STAMP = re.compile(r"\w@\w|\d(\d{3}|[./]\d\d).{1,20}\d:\d\d")
_HEADERS = ("from", "date", "to", "cc", "reply-to", "subject")
_SEPARATOR = re.compile(r"_{10,}|-{3,}[^-]{0,40}-{3,}")


def new_text(text: str, *, subject: str, in_thread: bool, sent: Iterable[str]) -> str:
    """The text without the earlier mail that it quotes. `sent` has the texts that it may be answering."""
    if _FORWARD.match(subject):
        return text
    is_reply = in_thread or bool(_REPLY.match(subject))
    lines = text.split("\n")
    found, start = _find_quote(lines)
    if found.get("type") == "forward":  # Outlook quotes in the same way as it forwards.
        if not (is_reply and _is_same_thread(found, subject)):
            return text
        heading = _header_block(lines, start, found)
    else:
        heading = _attribution(lines)
    if heading is None:
        return (_joined(_without_last_quote(lines)) if is_reply else "") or text
    above, below = lines[: heading.start], lines[heading.stop :]
    if any(line.startswith(">") for line in _written(below)[:2]):
        below = _without_quotes(below)
    elif is_reply and (found.get("type") == "forward" or "@" in "".join(lines[heading])):
        below = _answers_inside(below, sent)
    else:
        return text
    return f"{_joined(above)}\n\n{_joined(below)}".strip() or text


def _find_quote(lines: list[str]) -> tuple[dict[str, str], int]:
    """What quotequail finds, and the line from which it may begin."""
    searched = "\n".join(line[:SEARCHED_WIDTH] for line in lines[:SEARCHED_LINES])
    found = quotequail.unwrap(searched.replace("\xa0", " ")) or {}
    return found, len(found["text_top"].split("\n")) if "text_top" in found else 0


def _is_same_thread(quoted: dict[str, str], subject: str) -> bool:
    if "subject" not in quoted:
        return "date" in quoted and "@" in quoted.get("from", "")
    ours, theirs = (_REPLY.sub("", " ".join(each.split())) for each in (subject, quoted["subject"]))
    # With no blank line below the subject, quotequail takes the next line for part of it.
    return "from" in quoted and bool(ours and theirs) and (theirs in ours or theirs.startswith(f"{ours} "))


def _header_block(lines: list[str], start: int, headers: dict[str, str]) -> slice | None:
    """The headers from "From:" on. quotequail would begin at the writer's own "Phone: 123" above them."""

    def is_header(line: str, *names: str) -> bool:
        value = line[:SEARCHED_WIDTH].replace("\xa0", " ").partition(":")[2].removeprefix("*").strip()
        return bool(value) and any(headers.get(name, "").startswith(value) for name in names)

    for first, line in enumerate(lines[start:SEARCHED_LINES], start):
        if is_header(line, "from"):
            block = takewhile(lambda each: is_header(each, *_HEADERS), lines[first:])
            is_separated = _SEPARATOR.fullmatch(_joined(lines[start:first]))
            return slice(start if is_separated else first, first + len(list(block)))
    return None


def _attribution(lines: list[str]) -> slice | None:
    """The first "On 5 May 2026 at 10:00, Ann wrote:", which may be wrapped over two lines."""
    for last, line in enumerate(lines[:SEARCHED_LINES]):
        if not line.rstrip().endswith(":"):
            continue
        for first in (last, max(last - 1, 0)):
            written = " ".join(each.strip() for each in lines[first : last + 1])
            if _STAMP.search(written) and _is_attribution(written):
                # Apple Mail puts it inside the quote.
                return slice(first, first if written.startswith(">") else last + 1)
    return None


def _is_attribution(line: str) -> bool:
    return _find_quote([line, "> quote"])[0].get("type") == "reply"


def _without_last_quote(lines: list[str]) -> list[str]:
    """With no attribution, only a quote at the very end is history, and not if the writer introduces it."""
    end = len(lines)
    while end and (lines[end - 1].startswith(("> ", ">>")) or lines[end - 1].strip() in ("", ">")):
        end -= 1
    before = " ".join(lines[max(end - 2, 0) : end]).strip()
    is_introduced = before.endswith(":") and not (_STAMP.search(before) or _is_attribution(before))
    return lines if is_introduced else lines[:end]


def _without_quotes(lines: list[str]) -> list[str]:
    blocks = _blocks(lines)
    if sum(block[0].startswith(">") for block in blocks) > 1:
        return _answers(blocks)
    return _answers([block for block in blocks if not block[0].startswith(">")])


def _answers_inside(lines: list[str], sent: Iterable[str]) -> list[str]:
    """Outlook and Yahoo do not mark a quote. If it is a mail of ours, the lines that differ are answers."""
    found, start = _find_quote(lines)
    if found.get("type") in ("reply", "forward") and "@" in found.get("from", ""):  # A yet earlier mail.
        lines = lines[:start]
    words = [(word, number) for number, line in enumerate(lines) for word in line.split()]
    matcher = SequenceMatcher(b=[word for word, _ in words[:COMPARED_WORDS]])
    for text in sent:
        matcher.set_seq1(ours := text.split()[:COMPARED_WORDS])
        same = {at + n for _, at, size in matcher.get_matching_blocks() for n in range(size)}
        if len(same) > 0.8 * len(ours):
            new = {number for at, (_, number) in enumerate(words) if at not in same}
            return _answers(_blocks([line if n in new else f"> {line}" for n, line in enumerate(lines)]))
    return []


def _answers(blocks: list[list[str]]) -> list[str]:
    """Each block that is not a quote, after the last lines of the quote that it answers."""
    kept: list[str] = []
    context: list[str] = []
    for block in blocks:
        if block[0].startswith(">"):
            context = [line for line in block if line.strip("> ")][-CONTEXT_LINES:]
        else:
            kept += [*context, _joined(block), ""]
    return kept


def _blocks(lines: list[str]) -> list[list[str]]:
    blocks = (list(block) for _, block in groupby(lines, key=lambda line: line.startswith(">")))
    return [block for block in blocks if _written(block)]


def _written(lines: list[str]) -> list[str]:
    return [line for line in lines if line.strip()]


def _joined(lines: list[str]) -> str:
    return "\n".join(lines).strip()
