"""One attempt to hand a recorded mail to Django's mail backend."""

import sys
from collections.abc import Callable, Collection
from email.utils import parseaddr
from smtplib import SMTP, SMTPDataError, SMTPRecipientsRefused, SMTPSenderRefused
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage, get_connection

from agents_app.exceptions import AgentsError, GiveUp
from agents_app.mail import providers
from agents_app.mail.serialization import deserialize
from agents_app.wire.text import Json

TIMEOUT_SECONDS = 60  # Django's default is to wait for ever.
AUTHENTICATION_REQUIRED = 530

Refusals = dict[str, tuple[int, bytes]]  # By address, as smtplib gives them.


def deliver(stored: Json, snapshot: Json | None, stash: Callable[[Json], None]) -> None:
    """If only some recipients refuse it, the snapshot names them, and later attempts go only to them."""
    connection = get_connection(timeout=settings.EMAIL_TIMEOUT or TIMEOUT_SECONDS)
    message, provider = deserialize(stored), getattr(connection, "esp_name", None)
    if provider:
        providers.fit_headers(message, provider)
    if snapshot:
        if not snapshot["refused"]:  # The last of them got it, just before a crash.
            return
        _send_only_to(message, snapshot["refused"], has_envelope=not provider)
    try:
        refusals = _send(connection, message)
    except Exception as error:
        if _is_permanent(error):
            raise GiveUp(f"The email was refused. {type(error).__name__}: {error}") from error
        raise
    reasons = {address: why.decode(errors="replace") for address, (_, why) in refusals.items()}
    if reasons or snapshot:
        stash({"refused": reasons})
    if reasons:
        failure = GiveUp if all(_is_final(code) for code, _ in refusals.values()) else AgentsError
        listed = ", ".join(f"{address} ({why})" for address, why in reasons.items())
        raise failure(f"Not sent to {listed}. Any other recipients got it.")


def _send_only_to(message: EmailMessage, addresses: Collection[str], *, has_envelope: bool) -> None:
    if has_envelope:  # The headers still name everybody.
        vars(message)["recipients"] = lambda: list(addresses)
        return
    wanted = {address.lower() for address in addresses}
    message.to, message.cc, message.bcc = (
        [each for each in listed if parseaddr(each)[1].lower() in wanted]
        for listed in (message.to, message.cc, message.bcc)
    )
    if not message.to:  # Providers require one.
        message.to, message.cc = message.cc, []


def _send(connection: Any, message: EmailMessage) -> Refusals:
    refusals: Refusals = {}
    with connection:
        if isinstance(smtp := getattr(connection, "connection", None), SMTP):
            sendmail = smtp.sendmail  # Django's backend discards what it returns.
            vars(smtp)["sendmail"] = lambda *args, **kwargs: refusals.update(sendmail(*args, **kwargs))
        if connection.send_messages([message]) == 0:
            raise GiveUp("The mail backend declined to send the email.")
    if status := getattr(message, "anymail_status", None):
        for address, each in status.recipients.items():
            if each.status in ("failed", "invalid", "rejected"):
                refusals[address] = (550, each.status.encode())
    return refusals


def _is_permanent(error: Exception) -> bool:
    """Whether this mail is at fault. Wrong credentials are not: once they are put right, it should go."""
    if isinstance(error, SMTPRecipientsRefused):
        return all(_is_final(code) for code, _ in error.recipients.values())
    if isinstance(error, SMTPSenderRefused | SMTPDataError):
        return _is_final(error.smtp_code)
    if anymail := sys.modules.get("anymail.exceptions"):  # Optional, and loaded if it raised the error.
        if isinstance(error, anymail.AnymailAPIError):
            return error.status_code in (400, 413, 422)
        if isinstance(error, anymail.AnymailRecipientsRefused):
            return True
    # An address or an option that the backend cannot express. A bad certificate is a ValueError as well.
    return isinstance(error, ValueError) and not isinstance(error, OSError)


def _is_final(code: int) -> bool:
    return code >= 500 and code != AUTHENTICATION_REQUIRED
