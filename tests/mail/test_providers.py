"""Anymail's real views and backends. Only the providers' servers are faked."""

import hmac
import json
from base64 import b64encode
from urllib.parse import urlencode

import pytest
import requests
from anymail.inbound import AnymailInboundMessage
from anymail.signals import AnymailInboundEvent, inbound
from django.core.mail import EmailMessage
from django.urls import include, path

from agents_app.mail.message import parse
from agents_app.models import ReceivedEmail
from tests.mail.agents import Desk
from tests.mail.samples import mail, multipart, settled

urlpatterns = [path("anymail/", include("anymail.urls"))]
pytestmark = [pytest.mark.usefixtures("configure", "local"), pytest.mark.urls(__name__)]

BOTH = ["desk+a@in.example.com", "desk+b@in.example.com"]
PHOTO = bytes(range(256)) * 8200


def sendgrid(raw, sender):
    return {"data": {"email": raw, "envelope": json.dumps({"to": BOTH, "from": sender})}}


def mailgun(raw, sender):
    signed = {"timestamp": "1", "token": "t", "signature": hmac.digest(b"key", b"1t", "sha256").hex()}
    fields = {**signed, "body-mime": raw, "recipient": ", ".join(BOTH), "sender": sender}
    return {"data": urlencode(fields), "content_type": "application/x-www-form-urlencoded"}


def mailersend(raw, sender):
    data = {"raw": raw, "sender": {"email": sender}, "recipients": {"rcptTo": [{"email": e} for e in BOTH]}}
    body = json.dumps({"type": "inbound.message", "data": data})
    signature = hmac.digest(b"key", body.encode(), "sha256").hex()
    return {"data": body, "content_type": "application/json", "HTTP_SIGNATURE": signature}


def postmark(raw, sender):
    fields = {
        "RawEmail": f"Cc: {BOTH[1]}\r\n{raw}",
        "OriginalRecipient": BOTH[0],
        "Headers": [{"Name": "Return-Path", "Value": f"<{sender}>"}],
    }
    return {"data": fields, "content_type": "application/json"}


@pytest.fixture
def post(client, settings):
    keys = ("MAILGUN_API_KEY", "MAILERSEND_INBOUND_SECRET")
    settings.ANYMAIL = {"WEBHOOK_SECRET": "user:password", **dict.fromkeys(keys, "key")}

    def call(provider, raw, sender="ann@example.org", login=b"user:password"):
        headers = {"Authorization": f"Basic {b64encode(login).decode()}"}
        url = f"/anymail/{provider.__name__}/inbound/"
        return client.post(url, headers=headers, **provider(raw, sender)).status_code

    return call


def with_photo():
    photo = f"Content-Type: image/png\nContent-Transfer-Encoding: base64\n\n{b64encode(PHOTO).decode()}"
    return "From: ann@example.org\n" + multipart("mixed", "\nGrüße", photo)


@pytest.mark.parametrize("provider", [sendgrid, mailgun, mailersend, postmark])
def test_a_photo_for_two_recipients_and_a_bounce(post, provider):
    assert post(provider, with_photo()) == 200
    for name in "ab":
        email = parse(bytes(Desk(name).emails.get().raw))
        assert (email.text, email.attachments[0].content == PHOTO, email.automatic) == ("Grüße", True, False)
    assert post(provider, mail("else@example.org").decode(), sender="") == 200
    assert [each.automatic for each in Desk("b").emails] == [False, True]


@pytest.mark.parametrize(
    ("provider", "posted"),
    [
        ("Amazon SES", {"receipt": {"recipients": BOTH}}),
        ("Brevo", {"Recipients": BOTH}),
        ("Resend", {"data": {"received_for": [*BOTH, "desk+theirs@example.org"]}}),
    ],
)
def test_blind_copies_that_only_the_providers_event_names(provider, posted):
    message = AnymailInboundMessage.parse_raw_mime_bytes(mail("else@example.org"))
    event = AnymailInboundEvent(event_type="inbound", esp_event=posted, message=message)
    inbound.send(None, event=event, esp_name=provider)
    assert sorted(ReceivedEmail.objects.values_list("recipient", flat=True)) == BOTH


def test_a_large_body_needs_the_secret_and_has_a_limit(post, configure):
    assert post(sendgrid, with_photo(), login=b"user:wrong") == 400
    configure(MAX_EMAIL_BYTES=1_000_000)
    assert post(sendgrid, with_photo()) == 400
    assert not ReceivedEmail.objects.exists()


@pytest.mark.parametrize("first", ["", "X-A: a\r\n", "X-A: a\r\nstray line\r\n"])
def test_headers_that_anymail_misreads(post, first):
    post(sendgrid, first + mail().decode().replace("From:", "From :"))
    email = parse(bytes(Desk("a").emails.get().raw))
    assert (email.sender, email.subject, email.text) == ("ann@example.org", "Hi", "Hello")


BACKENDS = "brevo mailersend mailgun mailjet mailtrap mandrill postal postmark resend scaleway sendgrid"


@pytest.mark.filterwarnings("ignore:.*SendGrid")
def test_each_backend_gets_the_reply_address_and_no_header_that_it_refuses(settings, serving, monkeypatch):
    requested = []

    def refuse(session, **request):
        requested.append(str(request["data"]).lower())
        return answer(400, {})

    monkeypatch.setattr(requests.Session, "request", refuse)
    desk = Desk("c")
    for name in [*BACKENDS.split(), "sparkpost", "unisender_go"]:
        use(settings, name)
        desk.reply_to_email(parse(mail()), "Text")
        settled(desk)
        sent = requested.pop()
        assert desk.reply_address in sent, name
        assert "1@example.org" in sent, name
        assert '"date"' not in sent, name
        assert ("message-id" in sent) is (name in ("mailgun", "postmark", "sendgrid")), name
        assert ("x-pm-keepid" in sent) is (name == "postmark"), name
        assert ("auto-replied" in sent) is (name != "mailersend"), name
        if name == "mailersend":
            assert (json.loads(sent)["in_reply_to"], "headers" in sent) == ("1@example.org", False)


def test_a_provider_that_rejects_one_recipient(settings, serving, monkeypatch):
    statuses, requested = {"ann@example.org": "sent", "bo@example.org": "rejected"}, []

    def mandrill(session, **request):
        requested.append(to := [each["email"] for each in json.loads(request["data"])["message"]["to"]])
        return answer(200, [{"email": each, "status": statuses[each], "_id": "1"} for each in to])

    monkeypatch.setattr(requests.Session, "request", mandrill)
    use(settings, "mandrill")
    Desk("c").send_email(EmailMessage("Note", "Text", to=["ann@example.org"], cc=["Bo <bo@example.org>"]))
    [delivery] = settled(Desk("c"))
    assert (delivery.status, delivery.snapshot) == ("error", {"refused": {"bo@example.org": "rejected"}})
    statuses["bo@example.org"] = "sent"
    delivery.resume()
    assert (settled(Desk("c"))[0].status, requested[1:]) == ("completed", [["bo@example.org"]])


def use(settings, name):
    settings.EMAIL_BACKEND = f"anymail.backends.{name}.EmailBackend"
    keys = ("API_KEY", "API_TOKEN", "SERVER_TOKEN", "SECRET_KEY", "PROJECT_ID")
    settings.ANYMAIL = {f"{name.upper()}_{key}": "key" for key in keys}
    settings.ANYMAIL[f"{name.upper()}_API_URL"] = "https://provider.invalid/"


def answer(status, body):
    response = requests.Response()
    response.status_code, response._content, response.reason = status, json.dumps(body).encode(), ""
    return response
