"""What differs between the mail providers that django-anymail speaks to."""

from contextlib import suppress
from json import loads
from typing import Any

from django.core.mail import EmailMessage

from agents_app.mail.headers import addresses_in
from agents_app.mail.routing import at_our_domain

# Of the others, Mailjet refuses a mail that has its own Message-ID, and several replace it.
TAKE_MESSAGE_ID = ("Mailgun", "Postmark", "SendGrid")
# These post a mail once, and Anymail has only one of its recipients, or none.
NAME_ONE_RECIPIENT = ("Brevo", "Mailjet", "Postmark", "Resend", "SendinBlue")


def fit_headers(message: EmailMessage, provider: str) -> None:
    """Leave out the headers of ours that could make the provider refuse the mail."""
    unwanted = {"date"} if provider in TAKE_MESSAGE_ID else {"date", "message-id"}
    if provider == "MailerSend":  # Most of its plans allow no header but In-Reply-To.
        unwanted |= {"auto-submitted", "x-auto-response-suppress", "references"}
    headers = {name: value for name, value in message.extra_headers.items() if name.lower() not in unwanted}
    if provider == "MailerSend" and "In-Reply-To" in headers:
        headers["In-Reply-To"] = headers["In-Reply-To"].strip("<>")
    if provider == "Postmark":  # Otherwise it replaces the Message-ID.
        headers["X-PM-KeepID"] = "true"
    message.extra_headers = headers


def envelope_recipients(event: Any, provider: str) -> list[str]:
    """Anymail passes on only the first, so the rest are read from what the provider posted."""
    posted, listed = event.esp_event, []
    with suppress(LookupError, TypeError, ValueError):
        if provider == "Amazon SES":
            listed = posted["receipt"]["recipients"]
        elif provider in ("Brevo", "SendinBlue"):
            listed = posted["Recipients"]
        elif provider == "MailerSend":
            listed = [each["email"] for each in posted["data"]["recipients"]["rcptTo"]]
        elif provider == "Resend":  # It takes them from the Received headers, which other servers add too.
            listed = at_our_domain(addresses_in(",".join(posted["data"]["received_for"])))
        elif provider == "SendGrid":
            listed = loads(posted.POST["envelope"])["to"]
    written = [event.message.envelope_recipient, *(listed or [])]
    return addresses_in(", ".join(each for each in written if isinstance(each, str)))
