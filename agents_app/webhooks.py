"""Verifies providers' webhooks on the raw body, in `on_request` or in any view."""

import hmac
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from django.core.exceptions import BadRequest, ImproperlyConfigured
from django.http import HttpRequest, QueryDict
from django.utils.crypto import constant_time_compare
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from agents_app.exceptions import AgentsError, InvalidInput
from agents_app.runtime.execution import webhook_delivery
from agents_app.wire.text import Json, as_json, dumps, identifier, parse_object

__all__ = ["BadWebhook", "Event", "github", "standard", "stripe"]

Secrets = str | Sequence[str]

STRIPE_TOLERANCE_SECONDS = 300


class BadWebhook(AgentsError, BadRequest):
    """The signature or the body is wrong. Left uncaught, Django answers it with a 400."""


@dataclass(frozen=True)
class Event:
    id: str
    """The same on every redelivery, and covered by the signature: use it as the idempotency key."""
    type: str
    data: Json
    """The whole payload."""

    @property
    def related_object(self) -> Json | None:
        """What a Stripe event is about: all of it, or from a thin event only its `id`, `type` and `url`."""
        snapshot = self.data.get("data")
        found = self.data.get("related_object") or (isinstance(snapshot, dict) and snapshot.get("object"))
        return found if isinstance(found, dict) else None

    @property
    def text(self) -> str:
        """The type and the payload, for a model to read."""
        return f"{self.type} {dumps(self.data)}".lstrip()


def stripe(request: HttpRequest, *, secret: Secrets) -> Event:
    secrets = _secrets(secret)
    pairs = [item.strip().partition("=") for item in _header(request, "Stripe-Signature").split(",")]
    timestamp = next((value for key, _, value in pairs if key == "t"), "")
    if not re.fullmatch("[0-9]{1,12}", timestamp):
        raise BadWebhook("The Stripe-Signature header has no timestamp.")
    signatures = [value for key, _, value in pairs if key == "v1"]
    _verify(f"{timestamp}.".encode() + request.body, signatures, secrets)
    if abs(time.time() - int(timestamp)) > STRIPE_TOLERANCE_SECONDS:
        raise BadWebhook("The webhook's timestamp is more than five minutes from this server's clock.")
    data = _payload(request.body)
    # A thin event names its snapshot event, if it has one. A site that gets both must act once.
    return _event(data.get("snapshot_event") or data.get("id"), data.get("type"), data)


def github(request: HttpRequest, *, secret: Secrets) -> Event:
    secrets = _secrets(secret)
    body = request.body
    _verify(body, [_header(request, "X-Hub-Signature-256").removeprefix("sha256=")], secrets)
    # GitHub signs no header. Keyed by X-GitHub-Delivery, one captured request could be replayed for ever.
    event_id = sha256(body).hexdigest()
    if not re.fullmatch("[a-z0-9_]{1,64}", event_type := _header(request, "X-GitHub-Event")):
        raise BadWebhook("The X-GitHub-Event header is not the name of an event.")
    if delivery_id := request.headers.get("X-GitHub-Delivery"):
        webhook_delivery.remember(event_id, delivery_id)
    is_form = body.startswith(b"payload=")
    return _event(event_id, event_type, _payload(QueryDict(body)["payload"] if is_form else body))


def standard(request: HttpRequest, *, secret: Secrets) -> Event:
    """Standard Webhooks, under its own header names or Svix's."""
    try:
        verifiers = [Webhook(each) for each in _secrets(secret)]
    except (ValueError, EmptyWebhookSecretError):
        raise ImproperlyConfigured("A Standard Webhooks secret is 'whsec_' followed by base64.") from None
    prefix = "svix" if "webhook-id" not in request.headers and "svix-id" in request.headers else "webhook"
    headers = {
        f"webhook-{name}": _header(request, f"{prefix}-{name}") for name in ("id", "timestamp", "signature")
    }
    for verifier in verifiers:
        try:
            verifier.verify(request.body, headers, json_parse=False)
        except (WebhookVerificationError, UnicodeError) as error:
            refusal = error
        else:
            data = _payload(request.body)
            return _event(headers["webhook-id"], data.get("type"), data)
    raise BadWebhook(f"The webhook was refused: {refusal}.")


def _secrets(secret: object) -> list[str]:
    secrets: list[Any] = list(secret) if isinstance(secret, list | tuple) else [secret]
    if not secrets or not all(isinstance(each, str) and each.strip() for each in secrets):
        # Anybody can sign with an empty key, and an unset environment variable is an easy way to get one.
        raise ImproperlyConfigured("A webhook's secret must be a non-empty string, or a list of them.")
    return secrets


def _header(request: HttpRequest, name: str) -> str:
    if not (value := request.headers.get(name)):
        raise BadWebhook(f"The request has no {name} header.")
    return value


def _verify(signed: bytes, signatures: list[str], secrets: list[str]) -> None:
    expected = [hmac.new(secret.encode(), signed, sha256).hexdigest() for secret in secrets]
    if not any(constant_time_compare(ours, theirs) for ours in expected for theirs in signatures):
        raise BadWebhook("The webhook's signature does not match the secret.")


def _payload(body: object) -> Json:
    try:
        # Python and other senders write NaN, which JSON lacks. It becomes null.
        data: Json = as_json(parse_object(body, "The webhook's body"))
    except RecursionError:
        raise BadWebhook("The webhook's body is nested too deeply.") from None
    except InvalidInput as error:
        raise BadWebhook(str(error)) from None
    return data


def _event(event_id: object, event_type: object, data: Json) -> Event:
    try:
        return Event(identifier(event_id, "The webhook's id"), str(event_type or ""), data)
    except InvalidInput as error:
        raise BadWebhook(str(error)) from None
