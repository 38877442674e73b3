"""Sorts a message's MIME parts into its text and its attachments."""

import re
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.errors import MessageError
from email.message import Message
from typing import cast

from agents_app.wire import charsets
from agents_app.wire.text import plain


@dataclass(frozen=True)
class Attachment:
    filename: str
    """As the sender gave it, so never to be used as a path. It may be empty."""
    content_type: str
    content: bytes = field(repr=False)


def text_of(part: Message) -> str:
    if not _is_shown(part):
        return ""
    if not part.is_multipart():
        return _decoded(part)
    if part.get_content_subtype() == "alternative":
        plain_first = sorted(_children(part), key=lambda child: child.get_content_type() != "text/plain")
        return next(filter(None, map(text_of, plain_first)), "")
    # Apple Mail cuts the text in two around each inline picture.
    return "\n\n".join(filter(None, map(text_of, _children(part))))


def attachments_of(part: Message) -> Iterator[Attachment]:
    if part.get_content_maintype() == "multipart":
        for child in _children(part) if part.is_multipart() else []:
            yield from attachments_of(child)
    elif (filename := _filename(part)) or not _is_shown(part):
        yield Attachment(filename, part.get_content_type(), _content(part))


def _is_shown(part: Message) -> bool:
    if part.get_content_maintype() == "multipart":  # One whose boundary never comes is read as text.
        return True
    if part.get_content_type() not in ("text/plain", "text/html"):
        return False
    disposition = part.get_content_disposition()
    return disposition == "inline" or not (disposition == "attachment" or _filename(part))


def _filename(part: Message) -> str:
    try:
        return re.sub(r"[\0-\x1f\x7f-\x9f\u2028\u2029]+", " ", plain(part.get_filename(""))).strip()
    except ValueError:  # Its bytes do not fit the charset that it claims.
        return ""


def _children(part: Message) -> list[Message]:
    return cast(list[Message], part.get_payload())


def _content(part: Message) -> bytes:
    if not part.is_multipart():
        return cast(bytes, part.get_payload(decode=True) or b"")
    try:
        content = b"".join(child.as_bytes() for child in _children(part))  # A forwarded message, or a report.
        # RFC 2046 forbids encoding these, so the parser does not decode them.
        is_encoded = part.get("Content-Transfer-Encoding", "").lower() == "base64" and b":" not in content
        return b64decode(content) if is_encoded else content
    except (ValueError, MessageError):  # Too broken to be written out again. It is still in the raw mail.
        return b""


def _decoded(part: Message) -> str:
    text = re.sub(r"\r\n?", "\n", charsets.decode(_content(part), part.get_content_charset()))
    if part.get_content_type() == "text/html":
        from agents_app.mail import html  # Its parser would take memory in every process.

        text = html.to_text(text)
    elif str(part.get_param("format")).lower() == "flowed":
        text = "\n".join(_unwrapped(text, delete_space=str(part.get_param("delsp")).lower() == "yes"))
    return text.strip()


def _unwrapped(text: str, *, delete_space: bool) -> Iterator[str]:
    """RFC 3676: a line that ends in a space goes on in the next, unless that is quoted to another depth."""
    pieces: list[str] = []
    last_marks = ""
    for line in text.split("\n"):
        unquoted = line.lstrip(">")
        marks, content = line[: len(line) - len(unquoted)], unquoted.removeprefix(" ")
        if pieces and (marks != last_marks or content == "-- "):
            yield "".join(pieces)
            pieces = []
        goes_on = content.endswith(" ") and content != "-- "
        pieces += [
            "" if pieces else marks and f"{marks} ",
            content[:-1] if goes_on and delete_space else content,
        ]
        last_marks = marks
        if not goes_on:
            yield "".join(pieces)
            pieces = []
    yield "".join(pieces)
