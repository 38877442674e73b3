"""Checks outgoing mail in the caller, and records it as a delivery."""

import re
from email.errors import MessageError
from email.utils import format_datetime, getaddresses, parseaddr

from django.core.mail import EmailMessage
from django.utils import timezone

from agents_app.conf import conf
from agents_app.exceptions import EmailTooLarge, InvalidInput
from agents_app.mail import addresses, files
from agents_app.mail.headers import message_ids
from agents_app.mail.message import Email
from agents_app.mail.serialization import ADDRESS_LISTS, deserialize, serialize
from agents_app.models import Fiber
from agents_app.models.fiber import Kind
from agents_app.runtime.conversations import creating
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.fibers import jobs
from agents_app.runtime.process import db
from agents_app.wire.messages import new_id
from agents_app.wire.text import MAX_ID_LENGTH, Json, identifier

KEY_PREFIX = "email-out:"
MAX_REFERENCES = 20
_GENERATED_HEADERS = ("message-id", "date")


def send(agent: AgentLike, message: EmailMessage, idempotency_key: str | None) -> Fiber:
    if idempotency_key is not None:
        if len(identifier(idempotency_key, "idempotency_key")) > (room := MAX_ID_LENGTH - len(KEY_PREFIX)):
            raise InvalidInput(f"An email's idempotency_key has at most {room} characters.")
        idempotency_key = KEY_PREFIX + idempotency_key
    stored = serialize(message)
    _check_headers(stored)
    fiber_id = new_id()
    _add_headers(stored, fiber_id)
    _check_whole(stored)
    with db.atomic():
        if conf().MAIL_DOMAIN and not stored["reply_to"] and not _has_header(stored, "Reply-To"):
            stored["reply_to"] = [addresses.reply_address(agent)]
        if conf().STORAGE and stored["attachments"]:
            stored = files.taken_out(stored, creating.ensure(agent)[0])
        return jobs.enqueue(
            agent,
            fiber_id=fiber_id,
            lane=fiber_id,
            kind=Kind.DELIVERY,
            callback="_deliver_email",
            payload=stored,
            normalize=_without_generated_headers,
            idempotency_key=idempotency_key,
            max_attempts=conf().DELIVERY_ATTEMPTS,
        )


def reply(email: Email, text: str, from_email: str | None) -> EmailMessage:
    if not email.sender:
        raise InvalidInput("The email has no sender to reply to.")
    if addresses.is_own(email.sender, from_email, email.recipient):
        raise InvalidInput(f"The email is from the site's own {email.sender}, and has no other Reply-To.")
    headers = {"Auto-Submitted": "auto-replied"}
    if parent := message_ids(email.message_id) or message_ids(f"<{email.message_id}>"):
        earlier = message_ids(email.headers.get("References") or email.headers.get("In-Reply-To", ""))
        thread = [*earlier[:1], *earlier[1:][2 - MAX_REFERENCES :], parent[0]]
        headers.update({"In-Reply-To": parent[0], "References": " ".join(thread)})
    subject = email.subject if email.subject.lower().startswith("re:") else f"Re: {email.subject}".strip()
    # Not to a stranger's Reply-To: someone who forged From could get that person's answers.
    return EmailMessage(subject, text, from_email, [email.sender], headers=headers)


def _check_headers(stored: Json) -> None:
    mailboxes = [stored["from_email"], *(each for name in ADDRESS_LISTS for each in stored[name])]
    filenames = [each.get("filename") or "" for each in stored["attachments"]]
    for value in [stored["subject"], *mailboxes, *filenames, *stored["headers"].values()]:
        if "\0" in value or "".join(value.splitlines()) != value:
            raise InvalidInput(f"An email's headers must not contain line breaks or NUL, as {value!r} does.")
    for name in stored["headers"]:
        if not re.fullmatch("[!-9;-~]+", name):
            raise InvalidInput(f"{name!r} is not the name of a header.")
    for mailbox in mailboxes:
        parsed = getaddresses([mailbox])
        if len(parsed) != 1 or not re.fullmatch(r".+@[^@\s]+", parsed[0][1]):
            raise InvalidInput(f"{mailbox!r} is not one email address.")
    if not (stored["to"] or stored["cc"] or stored["bcc"]):
        raise InvalidInput("The email has no recipients.")


def _add_headers(stored: Json, fiber_id: str) -> None:
    domain = parseaddr(stored["from_email"])[1].rpartition("@")[2]
    defaults = {
        # Fixed now, so that a mail which is sent again after a crash is recognisably the same one.
        # It holds the delivery's id, by which the admin finds it.
        "Message-ID": f"<{fiber_id}@{domain if domain.isascii() else 'localhost'}>",
        "Date": format_datetime(timezone.now()),
        "Auto-Submitted": "auto-generated",
        "X-Auto-Response-Suppress": "OOF, AutoReply",
    }
    stored["headers"].update(
        {name: value for name, value in defaults.items() if not _has_header(stored, name)}
    )


def _without_generated_headers(stored: Json) -> Json:
    headers = {
        name: value for name, value in stored["headers"].items() if name.lower() not in _GENERATED_HEADERS
    }
    return {**stored, "headers": headers}


def _has_header(stored: Json, name: str) -> bool:
    return name.lower() in map(str.lower, stored["headers"])


def _check_whole(stored: Json) -> None:
    try:
        size = len(deserialize(stored).message().as_bytes())
    except (ValueError, LookupError, MessageError) as error:
        raise InvalidInput(f"The email cannot be built: {error}") from error
    if size > (limit := conf().MAX_EMAIL_BYTES):
        raise EmailTooLarge(f"The email has {size:,} bytes, and the limit is {limit:,}.")
