"""Deliveries, against a real SMTP server."""

from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from anymail.message import AnymailMessage
from django.core.mail import EmailMessage, EmailMultiAlternatives, get_connection
from django.db import transaction
from django.utils.translation import gettext_lazy

from agents_app.exceptions import InvalidInput
from agents_app.mail.message import parse
from agents_app.mail.receiving import receive
from agents_app.models import Conversation
from tests.mail.agents import Desk
from tests.mail.samples import mail, settled
from tests.support.processes import until

pytestmark = pytest.mark.usefixtures("configure", "serving")

desk = Desk("c")


def note(**fields):
    return EmailMessage(**{"subject": "Note", "body": "Text", "to": ["ann@example.org"], **fields})


def inline_picture():
    if django.VERSION >= (6, 0):
        part = MIMEPart()
        part.set_content(b"\x89PNG", "image", "png", disposition="inline")
    else:
        part = MIMEImage(b"\x89PNG", "png")
    part["Content-ID"] = "<logo>"
    return part


def test_all_of_a_message_survives(smtp):
    message = EmailMultiAlternatives(
        gettext_lazy("Grüße 🙂"),
        "Ça va?\0",
        "Shöp <shop@example.com>",
        ['"Doe, Ann" <ann@example.org>'],
        cc=["bo@example.org"],
        bcc=["cy@example.org"],
        reply_to=["help@example.com"],
        headers={"X-Order": "42"},
        alternatives=[("<p>Ça va?</p>", "text/html")],
    )
    message.attach("é.bin", bytes(range(256)), "application/octet-stream")
    message.attach("a.csv", "é,b", "text/csv")
    message.attach(inline_picture())
    message.attach("old.eml", note(subject="Old"), "message/rfc822")
    desk.send_email(message)
    assert [fiber.status for fiber in settled(desk)] == ["completed"]
    [sent] = smtp.messages
    assert smtp.envelopes[0].rcpt_tos == ["ann@example.org", "bo@example.org", "cy@example.org"]
    names = ("Subject", "From", "Cc", "Bcc", "Reply-To", "X-Order", "Auto-Submitted")
    assert [sent[name] for name in names] == [
        "Grüße 🙂",
        "Shöp <shop@example.com>",
        "bo@example.org",
        None,
        "help@example.com",
        "42",
        "auto-generated",
    ]
    bodies = [sent.get_body([kind]).get_content().strip() for kind in ("plain", "html")]
    assert bodies == ["Ça va?\ufffd", "<p>Ça va?</p>"]
    binary, table, picture, old = sent.iter_attachments()
    assert (binary.get_filename(), binary.get_content()) == ("é.bin", bytes(range(256)))
    assert (table.get_content().strip(), old.get_content()["Subject"]) == ("é,b", "Old")
    assert (picture["Content-ID"], picture.get_content()) == ("<logo>", b"\x89PNG")


def test_a_providers_options_survive(settings, mailoutbox):
    settings.EMAIL_BACKEND = "anymail.backends.test.EmailBackend"
    message = AnymailMessage("Note", "<b>Text</b>", to=["ann@example.org"], tags=["digest"])
    message.content_subtype = "html"
    desk.send_email(message)
    settled(desk)
    params = mailoutbox[0].anymail_test_params
    assert (params["tags"], params["html_body"]) == (["digest"], "<b>Text</b>")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"subject": "Hi\nBcc: eve@example.org"}, "line breaks"),
        ({"bcc": ["bo@example.org\r\nRCPT TO:<eve@example.org>"]}, "line breaks"),
        ({"headers": {"X-Note": "a\n"}}, "line breaks"),
        ({"headers": {"Bcc: eve@example.org\nX": "a"}}, "name of a header"),
        ({"attachments": [("a\nb.txt", "text", "text/plain")]}, "line breaks"),
        ({"to": ["ann@example.org, bo@example.org"]}, "not one email address"),
        ({"to": ["ann"]}, "not one email address"),
        ({"to": [""]}, "no recipients"),
        ({"body": "long\n" * 1000}, "limit is 2,000"),
        ({"connection": get_connection("django.core.mail.backends.dummy.EmailBackend")}, "connection"),
    ],
)
def test_a_bad_message_is_refused_at_once(configure, fields, cause):
    configure(MAX_EMAIL_BYTES=2000)
    with pytest.raises(InvalidInput, match=cause):
        desk.send_email(note(**fields))
    assert not Conversation.objects.exists()


def test_a_rollback_sends_nothing():
    with transaction.atomic():
        desk.send_email(note())
        transaction.set_rollback(True)
    assert not desk.fibers.exists()


async def test_the_async_variants_and_keys():
    first = await desk.asend_email(note(), idempotency_key="k")
    again = await desk.areply_to_email(parse(mail()), "Text", idempotency_key="k")
    assert (first.accepted, again.accepted, again.fiber_id) == (True, False, first.fiber_id)
    assert first.payload["reply_to"] == [await desk.areply_address()]


def test_an_outage_delays_the_reply_and_asks_the_model_once(smtp, configure):
    configure(DELIVERY_ATTEMPTS=1000)
    smtp.stop()
    receive(mail())
    until(desk.fibers.filter(kind="delivery", failures__gte=2).exists, "two failed attempts")
    smtp.refusals = ["451 Try later"]
    smtp.start()
    assert [fiber.status for fiber in settled(desk)] == ["completed", "completed"]
    [sent], [deferred] = smtp.messages, smtp.refused
    assert sent["Message-ID"] == deferred["Message-ID"]
    assert desk.submissions.get().attempts == 1


@pytest.mark.parametrize(
    ("to", "cause"), [("nobody@example.org", "No such user"), ("ann@example.org", "Spam")]
)
def test_a_permanent_refusal_fails_at_once_and_stays_visible(smtp, to, cause):
    smtp.refusals = ["554 Spam"]
    desk.send_email(note(to=[to]))
    [delivery] = settled(desk)
    assert (delivery.status, delivery.attempts) == ("error", 1)
    assert cause in delivery.error


def test_who_did_not_get_it_is_recorded_and_only_they_are_tried_again(smtp):
    smtp.busy = ["bo@example.org"]
    desk.send_email(note(cc=["bo@example.org", "nobody@example.org"]))
    [delivery] = settled(desk)
    assert [each.rcpt_tos for each in smtp.envelopes] == [["ann@example.org"], ["bo@example.org"]]
    assert smtp.messages[1]["To"] == "ann@example.org"
    assert (delivery.status, delivery.snapshot) == (
        "error",
        {"refused": {"nobody@example.org": "No such user"}},
    )
    assert "Not sent to nobody@example.org (No such user)" in delivery.error


def test_a_reply_goes_to_the_sender_in_their_thread(smtp):
    long_id = f"<{'AM0PR07MB' * 9}@eurprd07.prod.example.com>"
    receive(
        mail(Message_ID=long_id, References="<0@example.org>", Subject="RE: Hi", Reply_To="e@example.org")
    )
    settled(desk)
    [reply], [envelope] = smtp.messages, smtp.envelopes
    assert (envelope.mail_from, envelope.rcpt_tos) == ("desk@in.example.com", ["ann@example.org"])
    assert (reply["Subject"], reply["Auto-Submitted"]) == ("RE: Hi", "auto-replied")
    as_written = {name: value.split() for name, value in reply.raw_items()}
    assert (as_written["In-Reply-To"], as_written["References"]) == ([long_id], ["<0@example.org>", long_id])


def test_a_person_can_answer_and_a_holiday_responder_ends_the_exchange(smtp):
    desk.send_email(note())
    settled(desk)
    receive(mail(smtp.messages[0]["Reply-To"], "Thanks"))
    settled(desk)
    assert smtp.messages[1].get_content().strip() == "You wrote: Thanks"
    away = mail(smtp.messages[1]["Reply-To"], "Away", Message_ID="<2@x>", Auto_Submitted="auto-replied")
    receive(away)
    assert [fiber.kind for fiber in settled(desk)] == ["delivery", "email", "delivery"]
    assert list(desk.emails.values_list("automatic", flat=True)) == [False, True]
    assert (desk.submissions.count(), len(smtp.messages)) == (1, 2)
