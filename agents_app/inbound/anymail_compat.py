"""Lets Anymail's inbound views take mail up to `MAX_EMAIL_BYTES`.

They read the request as a form or as JSON, so `DATA_UPLOAD_MAX_MEMORY_SIZE` applies. That is less than a mail
with a photo, and raising it would raise it for the whole site. Neither Anymail nor Django has a hook for
this, so Anymail's `post` is wrapped, and the request's private `_body` and `_files` are set.
"""

from functools import wraps
from io import BytesIO
from typing import Any

from anymail.signals import inbound
from anymail.webhooks.base import AnymailBasicAuthMixin, AnymailCoreWebhookView
from django.conf import settings
from django.core.exceptions import RequestDataTooBig

from agents_app.conf import conf

GROWTH = 2  # Postmark may post a mail both raw and in parts.
MAIL_FIELDS = ("email", "body-mime", "html", "text", "body-html", "body-plain", "stripped-html")


def allow_large_mail() -> None:
    post = AnymailCoreWebhookView.post

    @wraps(post)
    def post_large_mail(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        # Mandrill has one view for mail and for tracking.
        if (view.signal is inbound or view.esp_name == "Mandrill") and _is_over_djangos_limit(request):
            if isinstance(view, AnymailBasicAuthMixin):
                AnymailBasicAuthMixin.validate_request(view, request)
            _read(request)
        return post(view, request, *args, **kwargs)

    AnymailCoreWebhookView.post = post_large_mail


def _is_over_djangos_limit(request: Any) -> bool:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    return limit is not None and _length(request) > limit and not request._read_started


def _length(request: Any) -> int:
    length = str(request.META.get("CONTENT_LENGTH"))
    return int(length) if length.isdecimal() else 0


def _read(request: Any) -> None:
    if _length(request) > GROWTH * conf().MAX_EMAIL_BYTES:
        raise RequestDataTooBig("The webhook's body is over twice AGENTS['MAX_EMAIL_BYTES'].")
    body = request._body = request.read(_length(request))
    request._stream = BytesIO(body)
    if request.content_type != "multipart/form-data":
        return
    # Django's limit counts a form's fields but not its files, so the large fields are parsed as files.
    for name in MAIL_FIELDS:
        disposition = f'form-data; name="{name}"'.encode()
        body = body.replace(disposition + b"\r\n", disposition + b'; filename="field"\r\n', 1)
    fields, request._files = request.parse_file_upload(request.META, BytesIO(body))
    request.POST = fields.copy()
    for name in MAIL_FIELDS:
        for file in request._files.pop(name, []):
            with file:
                request.POST[name] = file.read().decode(errors="replace")
