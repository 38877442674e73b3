"""`Email`: a raw message, as `route_email` and `on_email` see it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from django.utils.datastructures import CaseInsensitiveMapping

from agents_app.exceptions import InvalidInput
from agents_app.mail import bodies, lenient, quoting
from agents_app.mail.automatic import is_automatic
from agents_app.mail.bodies import Attachment
from agents_app.mail.headers import addresses, message_ids
from agents_app.wire.text import dumps

RECIPIENT_HEADERS = ("to", "cc", "bcc", "delivered-to", "x-original-to")
MAX_PROMPT_CHARACTERS = 100_000
MAX_FORWARD_DEPTH = 3


@dataclass(frozen=True, kw_only=True)
class Email:
    """Addresses are bare and in lower case. Whoever sent the mail could have made all of it up."""

    sender: str
    """Who wrote it: `From`, or `Reply-To` if the site itself sent it on, as a contact form does."""
    reply_to: str = ""
    recipients: list[str]
    recipient: str = ""
    """The address by which it reached this agent."""
    subject: str
    text: str = field(repr=False)
    message_id: str
    headers: CaseInsensitiveMapping[str] = field(repr=False)
    """Decoded. Of a header that comes several times, the first."""
    attachments: list[Attachment]
    automatic: bool
    """Whether it is a bounce, an automatic reply or bulk mail."""
    raw: bytes = field(repr=False)
    _sent: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The texts of the conversation's last mails out, which this one may quote."""

    @property
    def tag(self) -> str:
        """What follows the plus sign in `recipient`."""
        return self.recipient.rpartition("@")[0].partition("+")[2]

    @property
    def prompt(self) -> str:
        """The mail as a model is shown it: without quoted history, and with any mail that is attached."""
        in_thread = "In-Reply-To" in self.headers or "References" in self.headers
        text = quoting.new_text(self.text, subject=self.subject, in_thread=in_thread, sent=self._sent)
        whole = ""
        for section in _sections(self, "Email", text, MAX_FORWARD_DEPTH):
            whole += f"\n\n{section}" if whole else section
            if len(whole) > MAX_PROMPT_CHARACTERS:
                return whole[:MAX_PROMPT_CHARACTERS] + "\n[The rest of the email is not shown.]"
        return whole

    @property
    def key(self) -> str:
        """The same for every delivery of this mail, whatever headers the servers on its way add."""
        if self.message_id:
            return sha256(self.message_id.encode()).hexdigest()
        files = [sha256(each.content).hexdigest() for each in self.attachments]
        content = [self.sender, self.headers.get("Date"), self.subject, self.text, files]
        return sha256(dumps(content).encode()).hexdigest()


def parse(raw: bytes) -> Email:
    try:
        message = lenient.read(raw)
        headers = {name.title(): value for name, value in reversed(message.items())}
        text, attachments = bodies.text_of(message), list(bodies.attachments_of(message))
    except RecursionError:
        raise InvalidInput("The email's parts are nested too deeply.") from None
    except ValueError as error:
        raise InvalidInput(f"The email's structure cannot be read: {error}.") from None
    if not headers.keys() & {"From", "To", "Subject", "Message-Id"}:
        raise InvalidInput("This is not a raw email: it does not begin with headers such as From and To.")
    sender = _author(addresses(message, "from"))
    written_id = headers.get("Message-Id", "")
    return Email(
        sender=sender,
        reply_to=next(iter(addresses(message, "reply-to")), ""),
        recipients=addresses(message, *RECIPIENT_HEADERS),
        subject=" ".join(headers.get("Subject", "").split()),
        text=text,
        message_id=next(iter(message_ids(written_id)), written_id.strip("<> ")),
        headers=CaseInsensitiveMapping(headers),
        attachments=attachments,
        automatic=is_automatic(message, sender),
        raw=raw,
    )


def _author(candidates: list[str]) -> str:
    """In `Ann@Work, Inc <ann@example.org>`, the unquoted name only looks like an address."""
    return min(candidates, key=lambda each: "." not in each.rpartition("@")[2], default="")


def _sections(email: Email, title: str, text: str, depth: int) -> Iterator[str]:
    attached = [(each, _as_email(each) if depth else None) for each in email.attachments]
    lines = [f"{title} from {email.sender or 'an unknown sender'}", f"Subject: {email.subject}"]
    if names := [each.filename or each.content_type for each, forwarded in attached if not forwarded]:
        lines.append(f"Attachments, not shown: {' '.join(', '.join(names).split())}")
    yield "\n".join([*lines, "", text])
    for _, forwarded in attached:
        if forwarded:
            yield from _sections(forwarded, "Attached email", forwarded.text, depth - 1)


def _as_email(attachment: Attachment) -> Email | None:
    is_email = attachment.content_type in ("message/rfc822", "message/global")
    if is_email or attachment.filename.lower().endswith(".eml"):
        with suppress(InvalidInput):
            return parse(attachment.content)
    return None
