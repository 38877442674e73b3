"""Mails a person's reply to a customer who wrote by mail."""

from email.utils import formataddr, parseaddr
from hashlib import sha256

from django.db.models import Q

from agents_app.mail import composing, receiving
from agents_app.mail.message import Email
from agents_app.models import Message, ReceivedEmail
from agents_app.models.conversation import Address
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.wire.staff import author_of

TYPED_MESSAGES_READ = 50


def mail_to_answer(address: Address) -> ReceivedEmail | None:
    """The customer's last mail, unless they have typed a message in the chat since."""
    mails = ReceivedEmail.objects.filter(~Q(sender=""), **address.filter, automatic=False)
    if (last := mails.defer("raw").order_by("pk").last()) is None:
        return None
    typed = Message.objects.filter(**address.filter, typed=True, created_at__gt=last.received_at)
    return last if all(map(author_of, typed.history(TYPED_MESSAGES_READ))) else None


def email_to_answer(address: Address) -> Email | None:
    return receiving.parsed(address, row) if (row := mail_to_answer(address)) else None


def send_reply(agent: AgentLike, from_email: str | None, message_id: str, name: str, text: str) -> None:
    if email := email_to_answer(agent._address):
        message = composing.reply(email, text, from_email)
        message.extra_headers["Auto-Submitted"] = "no"
        if name:
            message.from_email = formataddr((name, parseaddr(message.from_email)[1]))
        composing.send(agent, message, f"staff:{sha256(message_id.encode()).hexdigest()}")
