"""Django's `EmailMessage` to JSON and back. Not as MIME, since providers' backends need the fields."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from email import message_from_bytes, policy
from email.message import Message
from email.mime.base import MIMEBase
from typing import Any

import django
from django.core.mail import EmailMessage, EmailMultiAlternatives

from agents_app.exceptions import InvalidInput
from agents_app.wire.text import Json, json_copy, plain

ADDRESS_LISTS = ("to", "cc", "bcc", "reply_to")
_FIELDS = {*ADDRESS_LISTS, "subject", "body", "from_email", "extra_headers", "attachments", "alternatives"}
_UNBREAKABLE = ("message-id", "in-reply-to", "references", "list-unsubscribe")


def serialize(message: EmailMessage) -> Json:
    if not isinstance(message, EmailMessage):
        raise InvalidInput(f"The message must be Django's EmailMessage, not {type(message).__name__}.")
    if message.connection is not None or type(message).message is not EmailMessage.message:
        raise InvalidInput("An email with its own `connection` or `message()` cannot be stored for later.")
    # `content_subtype`, and what backends read from attributes, such as Anymail's `tags`.
    options = {
        name: value
        for name, value in vars(message).items()
        if name not in {*_FIELDS, "connection", "anymail_status"}
        and not name.startswith("_")
        and not isinstance(value, type)  # Anymail's mark for an option that is not set.
    }
    options.update(content_subtype=message.content_subtype, encoding=message.encoding)
    return {
        "subject": plain(str(message.subject)),
        "body": plain(str(message.body)),
        "from_email": str(message.from_email),
        **{name: [str(each) for each in getattr(message, name) if each] for name in ADDRESS_LISTS},
        "headers": {str(name): str(value) for name, value in message.extra_headers.items()},
        "alternatives": [[_pack(content), kind] for content, kind in getattr(message, "alternatives", [])],
        "attachments": [_pack_attachment(each) for each in message.attachments],
        "options": json_copy(options, "An attribute of the email"),
    }


def deserialize(stored: Json) -> EmailMessage:
    message = EmailMultiAlternatives(
        **{name: stored[name] for name in ("subject", "body", "from_email", *ADDRESS_LISTS)},
        headers={name: _header(name, value) for name, value in stored["headers"].items()},
        alternatives=[(_unpack(content), kind) for content, kind in stored["alternatives"]],
        attachments=[_unpack_attachment(each) for each in stored["attachments"]],
    )
    vars(message).update(stored["options"])
    return message


def map_attachments(stored: Json, change: Callable[[Json], Json]) -> Json:
    """The mail, with each attachment's packed content changed."""

    def changed(attachment: Json) -> Json:
        return {"part": change(attachment["part"])} if "part" in attachment else change(attachment)

    return {**stored, "attachments": list(map(changed, stored["attachments"]))}


def _pack(content: Any) -> Json:
    if isinstance(content, EmailMessage):
        content = content.message()
    if isinstance(content, Message):
        content = content.as_bytes()
    if isinstance(content, bytes | bytearray | memoryview):
        return {"base64": b64encode(content).decode()}
    return {"text": plain(str(content))}


def _unpack(packed: Json) -> Any:
    return packed["text"] if "text" in packed else b64decode(packed["base64"])


def _pack_attachment(attachment: Any) -> Json:
    if isinstance(attachment, Message):
        return {"part": _pack(attachment)}
    filename, content, mimetype = attachment
    return {"filename": filename and str(filename), "mimetype": mimetype, **_pack(content)}


def _unpack_attachment(packed: Json) -> Any:
    if "part" not in packed:
        return packed["filename"], _unpack(packed), packed["mimetype"]
    if django.VERSION >= (6, 0):
        return message_from_bytes(_unpack(packed["part"]), policy=policy.default)
    return message_from_bytes(_unpack(packed["part"]), _empty_legacy_part)


def _empty_legacy_part() -> MIMEBase:
    part = MIMEBase("application", "octet-stream")
    del part["Content-Type"], part["MIME-Version"]
    return part


class _Unbroken(str):
    """A header that folds only at spaces.

    Python turns a word that is longer than a line into encoded words, and Outlook's message ids are that
    long. Mail programs would no longer see the thread.
    """

    name: str

    def fold(self, *, policy: policy.Policy) -> str:
        return f"{self.name}: " + f"{policy.linesep} ".join(self.split()) + policy.linesep


def _header(name: str, value: str) -> str:
    if name.lower() not in _UNBREAKABLE or not value.isascii():
        return value
    header = _Unbroken(value)
    header.name = name
    return header
