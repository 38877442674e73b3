"""What the model is shown of a mail."""

from base64 import b64encode

import pytest
from django.core.mail import EmailMessage

from agents_app.mail.message import parse
from agents_app.mail.receiving import receive
from agents_app.wire.messages import text_of
from tests.mail.agents import Desk
from tests.mail.samples import mail, multipart, settled

WROTE = "On Mon, 5 Jan 2026 at 10:00, Desk <desk@in.example.com> wrote:"
OUTLOOK = "From: Desk <desk@in.example.com>\nSent: Monday\nTo: Ann\nSubject: Re: Kettle\n\nWhich size?"


def shown(body, subject="Re: Kettle", **headers):
    return parse(mail(body=body, Subject=subject, **headers)).prompt.partition("\n\n")[2]


@pytest.mark.parametrize(
    ("body", "new"),
    [
        (f"Large.\n\n{WROTE}\n\n> Which size?\n>\n>> A kettle, please.", "Large."),
        (f"Large.\n\n{WROTE.replace(' wrote', chr(10) + 'wrote')}\n> Which size?", "Large."),
        (f"{WROTE}\n> Which size?\n\nLarge.", "Large."),
        (f"Large.\n\n{WROTE}\n> Which size?\n\n-- \nAnn", "Large.\n\n-- \nAnn"),
        (f"Large.\n\n{WROTE}\n\nWhich size?", "Large."),
        (f"Large.\n\n-----Original Message-----\n{OUTLOOK}", "Large."),
        (f"Large.\n\n{'_' * 32}\n{OUTLOOK}", "Large."),
        (f"Large.\n\n{OUTLOOK}", "Large."),
        ("Groß.\n\nAm 05.01.26 um 10:00 schrieb Desk:\n> Welche?", "Groß."),
        ("Grand.\n\nLe 5 janv. 2026 à 10:00, Desk a écrit\xa0:\n> Quelle taille ?", "Grand."),
        ("Duży.\n\n> Jaki?", "Duży."),
        (f"Hi,\nNew address: 1 High St\n\n{OUTLOOK}", "Hi,\nNew address: 1 High St"),
        (f"Hi,\nFrom: Monday\nTo: Friday\n\n{OUTLOOK}", "Hi,\nFrom: Monday\nTo: Friday"),
        (f"Hi,\n\n{OUTLOOK.replace('Which', '> Which')}\n\nLarge.", "Hi,\n\nLarge."),
        (f"Hi,\n\n{WROTE}\nLarge.\n> Which size?", "Hi,\n\nLarge."),
        (f"It says:\n> a\n> b\n> c\n> d\nWhy?\n\n{WROTE}\n> Size?", "It says:\n> a\n> b\n> c\n> d\nWhy?"),
        ("Large.\n\nOn Monday, Desk wrote:\n> Which size?", "Large.\n\nOn Monday, Desk wrote:"),
        (
            "Duży.\n\nW dniu 5.01.2026 o 10:00, Desk pisze:\n> Jaki?",
            "Duży.\n\nW dniu 5.01.2026 o 10:00, Desk pisze:",
        ),
        (
            "Tak.\n\npon., 5 sty 2026 o 10:00 Desk\nnapisał(a):\n> Jaki?",
            "Tak.\n\npon., 5 sty 2026 o 10:00 Desk\nnapisał(a):",
        ),
        (f"Large.\n\n> {WROTE}\n>\n> Which size?\n\n-- \nAnn", "Large.\n\n-- \nAnn"),
        ("Large.\n" + OUTLOOK.replace("\n\n", "\n"), "Large."),
        (f"On second thoughts, no.\n{WROTE}\n> Which size?", "On second thoughts, no."),
        (
            f"{WROTE}\n> Which size?\nLarge.\n\n> Which colour?\nRed.\n\n> Regards,\n> Desk",
            "> Which size?\nLarge.\n\n> Which colour?\nRed.",
        ),
    ],
)
def test_quoted_history_is_left_out_of_the_prompt_only(body, new):
    assert shown(body) == new
    assert parse(mail(body=body)).text == body


@pytest.mark.parametrize(
    ("subject", "body"),
    [
        ("Fwd: Kettle", f"See below.\n\n-----Original Message-----\n{OUTLOOK}"),
        ("Fwd: Kettle", f"See below.\n\n{WROTE}\n> Which size?"),
        ("Re: Refund", f"They said:\n\n---------- Forwarded message ---------\n{OUTLOOK}"),
        ("Re: Trip", "Please book:\nFrom: Paris\nTo: Rome\nDate: Monday"),
        ("Re: Parcel", "Hello.\nOn Monday, the courier wrote:\nIt is behind the bins.\nIt is not."),
        ("Help", "Your site says:\n> Error 7\n> Try again\n> later"),
        ("Help", "Look:\n\nOn Monday, DHL <a@dhl.example> wrote:\nIt is lost.\n\nPlease refund me."),
        ("Help", "Hi\nOn the box the seller wrote:\n> fragile\nbut it broke"),
        ("Re: Boxes", "I need\n>10 kg: 3\n<10 kg: 2\n>20 kg: 1"),
        ("Re: Parcel", "Hello\n>From Monday I am away.\nThanks"),
        ("Re: Parcel", "Hola\nEl paquete llegó roto y el vendedor me escribió:\n> No es mío.\n¿Qué hago?"),
        ("Re: Refund", "Your terms say\n> 30 days\nso refund me."),
        ("Re: Login", "At 10:30 it said:\n\n> Error 7"),
        ("Re: Gift", "Hello,\n\nFrom: ann@example.org\nTo: Bob\n\nHappy birthday!"),
        ("Re: Kettle", f"{WROTE}\n> Nothing but a quote"),
    ],
)
def test_what_may_be_new_is_kept(subject, body):
    assert shown(body, subject) == body


def test_an_html_quote_is_history_too():
    html = (
        f'<div>Large.</div><div>{WROTE.replace("<", "&lt;")}<blockquote type="cite">Which size?</blockquote>'
    )
    assert shown(html, Content_Type="text/html") == "Large."


ASKED = "Hello Ann,\n\nWhich size would you like?\nColour: red or blue?\n\nRegards,\nDesk"


@pytest.mark.usefixtures("configure", "serving")
@pytest.mark.parametrize("heading", [OUTLOOK.removesuffix("\nWhich size?"), f"{WROTE}\n\n"])
def test_answers_inside_an_unmarked_quote_are_told_from_what_we_sent(heading):
    desk = Desk("c")
    desk.send_email(EmailMessage("Re: Kettle", ASKED, to=["ann@example.org"]))
    quotes = [
        ASKED.replace("size would", "size\nwould"),
        ASKED.replace("like?", "like?\nLarge").replace("blue?", "blue? RED") + "\n\nPS Hurry.",
        ASKED.replace("blue?", "blue?\nred"),
        f"An earlier mail of mine.\n\n{heading}{ASKED}",
    ]
    for number, quote in enumerate(quotes):
        receive(
            mail(body=f"See below.\n\n{heading}{quote}", Subject="Re: Kettle", Message_ID=f"<{number}@x>")
        )
        settled(desk)
    assert [text_of(each).partition("See below.")[2].strip() for each in desk.messages[::2]] == [
        "",
        "> Hello Ann,\n> Which size would you like?\nLarge\nColour: red or blue? RED\n\n"
        "> Regards,\n> Desk\nPS Hurry.",
        "> Hello Ann,\n> Which size would you like?\n> Colour: red or blue?\nred",
        "",
    ]


INNER = mail(body="Shipped.\n\n> Where is it?", From="shop@example.com", Subject="Re: Order").decode()


@pytest.mark.parametrize(
    "part",
    [
        f"Content-Type: message/rfc822\n\n{INNER}",
        "Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
        + b64encode(INNER.encode()).decode(),
        f"Content-Type: application/octet-stream; name=Order.EML\n\n{INNER}",
    ],
    ids=["standard", "encoded", "as a file"],
)
def test_an_attached_mail_is_shown_whole(part):
    email = parse(
        f"From: ann@example.org\nSubject: Look\n{multipart('mixed', chr(10) + 'True?', part)}".encode()
    )
    assert email.text == "True?"
    assert email.prompt == (
        "Email from ann@example.org\nSubject: Look\n\nTrue?\n\n"
        "Attached email from shop@example.com\nSubject: Re: Order\n\nShipped.\n\n> Where is it?"
    )
