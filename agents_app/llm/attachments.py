"""What a model gets of a user's file: the file, its text, or a note that it is there."""

import logging
import re
from email.message import EmailMessage

from pydantic_ai.messages import BinaryContent

from agents_app.wire import charsets
from agents_app.wire.files import is_data_url, is_reference, read_data_url
from agents_app.wire.text import Json, plain

logger = logging.getLogger(__name__)

# What OpenAI and Anthropic both take, by first bytes. Anthropic refuses a JPEG that is called a PNG.
_SIGNATURES = {
    "image/gif": rb"GIF8[79]a",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/png": rb"\x89PNG",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
_TEXT_TYPES = ("application/json", "application/csv", "application/x-csv")
_TEXT_ENDINGS = (".csv", ".json", ".log", ".md", ".tsv", ".txt")
_WORKBOOKS = (b"\xd0\xcf\x11\xe0", b"PK\x03\x04")


def content_of(part: Json) -> str | BinaryContent:
    if is_reference(part["url"]):  # Its file is gone.
        return mention(part)
    if not is_data_url(part["url"]):
        return f"{mention(part)} It is at {plain(part['url'])}"
    try:
        return _read(part) or mention(part)
    except (LookupError, ValueError):
        logger.warning("A stored file cannot be read, and is only described to the model.")
        return mention(part)


def mention(part: Json) -> str:
    return plain(f"[A file is attached that you cannot open: {part.get('filename') or part['mediaType']}]")


def _read(part: Json) -> str | BinaryContent | None:
    header = EmailMessage()
    header["Content-Type"] = part["mediaType"]
    declared, data = header.get_content_type(), read_data_url(part["url"])
    # A type that cannot be parsed, such as the empty one that browsers give, reads as text/plain.
    if _is_text(declared if "/" in part["mediaType"] else "", str(part.get("filename")), data):
        text = re.sub(r"\r\n?", "\n", charsets.decode(data, header.get_content_charset()))
        return plain(f"The attached file {part.get('filename') or declared} reads:\n\n{text}")
    found = (media_type for media_type, start in _SIGNATURES.items() if re.match(start, data, re.S))
    media_type = next(found, declared)
    return BinaryContent(data, media_type=media_type) if data and media_type in _SIGNATURES else None


def _is_text(declared: str, filename: str, data: bytes) -> bool:
    if declared.startswith("text/") or declared in _TEXT_TYPES:
        return True
    # Where Excel is installed, browsers give a CSV file its type. Elsewhere they may give none.
    is_unknown = declared in ("", "application/octet-stream") and filename.lower().endswith(_TEXT_ENDINGS)
    return (is_unknown or declared == "application/vnd.ms-excel") and not data.startswith(_WORKBOOKS)
