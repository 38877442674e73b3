"""The standard parser, set up so that one malformed header cannot cost the message."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.headerregistry import HeaderRegistry
from email.message import EmailMessage, Message
from email.policy import EmailPolicy
from typing import Any

from agents_app.wire import charsets

_WORD = r"=\?[!->@-~]+\?[bq]\?[ ->@-~]*\?="
# Neighbouring words are decoded together, since some programs cut a character in two between them.
_ENCODED_WORDS = re.compile(rf"{_WORD}(?:\s*{_WORD}){{0,200}}", re.IGNORECASE)
_FIELD_NAME = re.compile(rb"([!-9;-~]+)[ \t]*:")


def read(raw: bytes) -> Message:
    if raw.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # As Windows saves the output of a command.
        raw = charsets.decode(raw).encode()
    raw = raw.removeprefix(BOM_UTF8).lstrip()
    if b"\n" not in raw.rstrip():
        raw = raw.replace(b"\r", b"\n")
    blank_line = re.search(rb"\n\r?\n", raw)
    end = blank_line.start() if blank_line else len(raw)
    lines = _repaired(raw[:end].splitlines())
    rest = raw[blank_line.end() :] if blank_line else b""
    return message_from_bytes(b"\n".join([*lines, b"", rest]), policy=POLICY)


def _repaired(lines: list[bytes]) -> list[bytes]:
    """The parser would take `From :`, or a line that was broken without a space, for the body's first."""
    last = max((number for number, line in enumerate(lines) if _FIELD_NAME.match(line)), default=0)
    is_base64 = any(re.match(rb"(?i)content-transfer-encoding:\s*base64", line) for line in lines)
    repaired: list[bytes] = []
    name = b""
    for number, line in enumerate(lines):
        if field := _FIELD_NAME.match(line):
            name = field[1].lower()
            repaired.append(field[1] + b":" + line[field.end() :])
        elif not name:  # Such as the line that a mailbox file begins with.
            continue
        elif line.startswith((b" ", b"\t")) or repaired[-1].rstrip().endswith((b";", b",")):
            repaired.append(line if line[:1].isspace() else b" " + line)
        elif number > last and not is_base64:  # The blank line before the body is missing.
            return [*repaired, b"", *lines[number:]]
        elif not name.startswith(b"content-"):
            repaired.append(b" " + line)
    return repaired


def unfolded(value: str) -> str:
    """A header on one line, with its raw bytes read as text. Encoded words are left as they are."""
    value = re.sub(r"[\r\n]", "", value)
    if value.isascii() and "\0" not in value:
        return value
    return charsets.decode(value.encode(errors="surrogateescape"))


def _decode_words(words: re.Match[str]) -> str:
    try:
        pieces = decode_header(words[0])
    except HeaderParseError:
        return words[0]
    # RFC 2231 lets a language follow the charset.
    return "".join(charsets.decode(data, (label or "").partition("*")[0]) for data, label in pieces)


class _Policy(EmailPolicy):
    def header_fetch_parse(self, name: str, value: str) -> str:
        # Every header is read as plain text: the parsers for structured ones raise on some malformed mail.
        value = _ENCODED_WORDS.sub(_decode_words, unfolded(value)).strip()
        if name.lower() == "content-transfer-encoding":  # With anything around it, the body is not decoded.
            return re.split(r"""[\s;,("']""", value.lstrip("\"'"))[0]
        return value


class _Part(EmailMessage):
    def set_payload(self, payload: Any, charset: Any = None) -> None:
        if (
            isinstance(payload, str)
            and self.get("Content-Transfer-Encoding", "").lower() == "quoted-printable"
        ):
            payload = re.sub(r"=[ \t]+(?=\r?\n)", "=", payload)  # RFC 2045 lets servers pad a line.
        super().set_payload(payload, charset)

    def get_param(
        self, param: str, failobj: Any = None, header: str = "content-type", unquote: bool = True
    ) -> Any:
        try:
            return super().get_param(param, failobj, header, unquote)
        except TypeError:  # A parameter that is given both whole and in numbered pieces.
            return failobj


POLICY = _Policy(
    header_factory=HeaderRegistry(use_default_map=False),
    message_factory=_Part,
    refold_source="none",
    utf8=True,
)
