"""Mail that arrives over HTTP: as a raw message, or from a provider through django-anymail."""

import logging
from email.errors import MisplacedEnvelopeHeaderDefect, MissingHeaderBodySeparatorDefect
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from agents_app.conf import conf
from agents_app.exceptions import EmailTooLarge, InvalidInput, LimitReached, NoSuchRecipient
from agents_app.inbound.credentials import bearer_token
from agents_app.inbound.guard import json_response, own_transactions, refusal
from agents_app.mail import providers, receiving
from agents_app.mail.lenient import POLICY

logger = logging.getLogger(__name__)

STATUSES = {EmailTooLarge: 413, NoSuchRecipient: 422}


@own_transactions
@login_not_required
@csrf_exempt
@require_POST
def raw_message(request: HttpRequest) -> HttpResponse:
    if not (token := conf().MAIL_TOKEN):
        return json_response({"error": "This route is off until AGENTS['MAIL_TOKEN'] is set."}, 404)
    if not constant_time_compare(bearer_token(request) or "", token):
        response = json_response({"error": "The request needs the mail token, as a bearer token."}, 401)
        response["WWW-Authenticate"] = "Bearer"
        return response
    if request.content_type == "multipart/form-data":
        return json_response({"error": "Send the raw message as the request's body, not in a form."}, 415)
    # A plus sign that was left unescaped in the query arrives as a space.
    recipient = ",".join(each.strip().replace(" ", "+") for each in _recipients(request))
    try:
        # Not `request.body`: Django's limit for forms is less than a mail with a photo.
        receipts = receiving.receive(request.read(conf().MAX_EMAIL_BYTES + 1), recipient=recipient)
    except InvalidInput as error:
        return json_response({"error": str(error)}, STATUSES.get(type(error), 400))
    except LimitReached as error:
        return refusal(error)
    accepted = any(receipt.accepted for receipt in receipts)
    conversations = [str(receipt.conversation) for receipt in receipts]
    return json_response({"accepted": accepted, "conversations": conversations}, 202 if accepted else 200)


def _recipients(request: HttpRequest) -> list[str]:
    return [each for value in request.GET.getlist("recipient") for each in value.split(",") if each.strip()]


def from_anymail(*, event: Any, esp_name: str, **kwargs: Any) -> None:
    """Any error but a refusal becomes a 500, so that the provider tries again."""
    if event.message is None:
        return
    recipients = ", ".join(providers.envelope_recipients(event, esp_name))
    try:
        receiving.receive(
            _raw(event.message), recipient=recipients, partial=esp_name in providers.NAME_ONE_RECIPIENT
        )
    except InvalidInput as error:
        # It may be meant for another receiver of the site's, and sending it again would not help.
        logger.warning("An email from %s was not taken: %s", esp_name, error)


def _raw(message: Any) -> bytes:
    """The mail that Anymail parsed, with any headers that the parser misread put back for ours."""
    raw: bytes = message.as_bytes(policy=POLICY)
    lines = [message.get_unixfrom() or ""]  # It takes `From :` for the first line of a mailbox file.
    for defect in message.defects:
        if isinstance(defect, MisplacedEnvelopeHeaderDefect):
            lines.append(str(defect.args[0]).rstrip())
        elif isinstance(defect, MissingHeaderBodySeparatorDefect):
            raw = raw.replace(b"\n\n", b"\n", 1)
    if (sender := message.envelope_sender) is not None:  # As a mail server does. It is empty for a bounce.
        lines.append(f"Return-Path: <{''.join(sender.split()).strip('<>')}>")
    return "".join(f"{line}\n" for line in lines if line).encode(errors="surrogateescape") + raw
