"""Mail as real programs write it."""

from base64 import b64encode
from codecs import BOM_UTF8

import pytest

from agents_app.exceptions import InvalidInput
from agents_app.mail.message import parse
from tests.mail.samples import mail, multipart

HEAD = "From: ann@example.org\nMIME-Version: 1.0\n"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("ISO-8859-1", "cp1252", "Café “5 €”"),
        ("koi8-r", "koi8-r", "Привет"),
        ("iso-2022-jp", "iso-2022-jp", "こんにちは"),
        ("Shift_JIS", "shift_jis", "こんにちは"),
        ("gb2312", "gbk", "朱镕基"),
        ("ks_c_5601-1987", "cp949", "똠방각하"),
        ("windows-874", "cp874", "สวัสดี"),
        ("iso-8859-8-i", "iso-8859-8", "שלום"),
        ("utf-16", "utf-16", "Grüße"),
        ("cp932", "cp932", "①こんにちは"),
        ("cp850", "cp850", "Grüße"),
        ("latin_1", "cp1252", "5 €"),
        ("iso-2022-kr", "iso-2022-kr", "안녕"),
        ("utf-7", "utf-7", "Grüße"),
        ("us-ascii", "utf-8", "Grüße"),
        ("zlib", "utf-8", "Grüße"),
        ("punycode", "utf-8", "Grüße"),
        ("", "cp1252", "Tea for £5"),
        ("", "utf-8", ""),
        ("unknown-8bit", "utf-8", "Grüße"),
        ("", "utf-8", "Grüße 🙂"),
    ],
)
def test_charsets(label, codec, text):
    kind = f'TEXT/Plain; CHARSET="{label}"'
    encoded = mail(body=b64encode(text.encode(codec)), Content_Type=kind, Content_Transfer_Encoding="BASE64 ")
    assert parse(encoded).text == parse(mail(body=text.encode(codec), Content_Type=kind)).text == text


def test_encoded_and_raw_headers():
    email = parse(
        mail(
            to='"Desk, The" <DESK+C@In.Example.com>,\r\n Team: bo@example.org, cy@example.org;',
            From="=?iso-8859-1?Q?M=FCller=2C_J=F6rg?= <Joerg@Example.ORG>",
            Subject="=?utf-8?B?R3LDvMOfZQ==?=\r\n =?koi8-r?Q?_=CD=C9=D2?= café =?utf-8?Q?a=0Ab=00?=",
        )
    )
    assert (email.sender, email.subject) == ("joerg@example.org", "Grüße мир café a b\ufffd")
    assert email.recipients == ["desk+c@in.example.com", "bo@example.org", "cy@example.org"]
    assert email.headers["from"].startswith("Müller, Jörg")


@pytest.mark.parametrize(
    "change",
    [
        lambda raw: raw.replace(b"\r\n", b"\n"),
        lambda raw: BOM_UTF8 + raw,
        lambda raw: raw.replace(b"\r\n", b"\r"),
        lambda raw: raw.decode().encode("utf-16"),
        lambda raw: raw.replace(b"From:", b"From :").replace(b"Message-ID:", b"Message-ID\t:"),
        lambda raw: b"X-Spam-Report: one\r\nstray line\r\n" + raw,
        lambda raw: b"Content-Type: text/plain\r\nstray line\r\n" + raw,
        lambda raw: raw.replace(b"Ann <", b"Ann\r\n<"),
        lambda raw: raw.replace(b"\r\n\r\n", b"\r\n"),
        lambda raw: b"From ann@example.org Mon Jan  5 10:00:00 2026\n" + raw,
        lambda raw: raw.replace(b"From:", b"FROM:").replace(b"Message-ID", b"message-id"),
        lambda raw: b'Cc: "\r\nDate: never\r\nReply-To: a@\r\nContent-Type: text/plain; a*\r\n' + raw,
    ],
)
def test_other_forms_of_one_mail(change):
    email = parse(change(mail(body="One\r\nTwo")))
    assert (email.sender, email.text, email.message_id) == ("ann@example.org", "One\nTwo", "<1@example.org>")


def test_html_only():
    html = """<html><head><title>t</title><style>p {color: red}</style></head><body>
        <table><tr><td><p>Caf&eacute;</p><p>open</p></td><td><p>See <a href="https://example.org/a">this</a>
        </p></td></tr><tr><td>Total</td><td>5</td></tr></table><script>alert(1)</script>"""
    text = parse(mail(body=html, Content_Type="text/html")).text
    assert [line for line in text.splitlines() if line] == [
        "Café",
        "open",
        "See [this](https://example.org/a)",
        "Total 5",
    ]


def test_nested_parts_and_bad_attachments():
    picture = "Content-Type: image/png\nContent-Transfer-Encoding: base64\n\naGk="
    message = multipart(
        "mixed",
        multipart(
            "alternative",
            "Content-Type: text/plain\nContent-Transfer-Encoding: quoted-printable\n\nCaf=C3=\n=A9",
            multipart("related", "Content-Type: text/html\n\n<p>The same</p>", picture),
        ),
        'Content-Type: application/pdf; name="=?utf-8?Q?=C3=A9.pdf?="\n'
        "Content-Transfer-Encoding: base64\n\n!a",
        "Content-Type: text/plain\nContent-Disposition: ATTACHMENT; filename*=utf-8''%C3%BC.txt\n\nfile",
        "Content-Type: message/rfc822\n\nSubject: Grüße\n\nForwarded é",
        "Content-Type: text/plain\n\nAfter the files",
    )
    email = parse((HEAD + message).encode())
    assert email.text == "Café\n\nAfter the files"
    assert [each.filename for each in email.attachments] == ["", "é.pdf", "ü.txt", ""]
    assert [email.attachments[n].content for n in (0, 2)] == [b"hi", b"file"]
    assert email.attachments[3].content.decode() == "Subject: Grüße\n\nForwarded é"


@pytest.mark.parametrize(
    "message",
    [
        multipart("alternative", "Content-Type: text/plain\n\n ", "Content-Type: text/html\n\n<b>Words</b>"),
        multipart("mixed", "\nWords").removesuffix("--=mixed=--\n"),
        "Content-Type: multipart/mixed; boundary=absent\n\nWords",
        "Subject: =?utf-7?Q?+2AA-?=\n\nWords",
        "Content-Disposition: inline; filename=body.txt\n\nWords",
        multipart("mixed", "\nWords", "Content-Type: image/png; name*=a; name*0=b\n\n"),
        multipart("mixed", "\nWords", "Content-Type: image/png; name*=idna''%ff\n\n"),
        "Content-Type: nonsense\n\nWords",
    ],
)
def test_broken_structure_still_gives_the_text(message):
    assert parse((HEAD + message).encode()).text == "Words"


@pytest.mark.parametrize(
    ("headers", "automatic"),
    [
        ({"Auto_Submitted": "Auto-Replied"}, True),
        ({"Precedence": "bulk"}, True),
        ({"X_Autoreply": "yes"}, True),
        ({"Return_Path": "<>"}, True),
        ({"From": "MAILER-DAEMON@example.org (Mail Delivery System)"}, True),
        ({"Content_Type": "multipart/report; report-type=delivery-status; boundary=b"}, True),
        ({"From": "MAILER-DAEMON <>"}, True),
        ({"From": "<>"}, True),
        ({"From": "Mailer-Daemon"}, True),
        ({"From": "Postmaster@example.org"}, True),
        ({"Return_Path": "<MAILER-DAEMON@mx.example.org>"}, True),
        ({"X_Apple_Action": "VACATION"}, True),
        ({"X_Autoresponder": "Will not be back"}, True),
        ({"Subject": "Automatic reply: Your order"}, True),
        ({"Subject": "Out of Office: Re: Your order"}, True),
        ({"Subject": "Re: Automatic reply: Your order"}, False),
        ({"Subject": "Out of office: where do I leave parcels?"}, False),
        ({"Return_Path": "<postmaster@host.example>"}, False),
        ({"Auto_Submitted": "no (a person)"}, False),
        ({"X_Auto_Response_Suppress": "DR, OOF, AutoReply"}, False),  # Exchange adds it to a group's mail.
    ],
)
def test_automatic_mail(headers, automatic):
    assert parse(mail(**headers)).automatic is automatic


def test_a_long_mail_is_cut_for_the_model_only():
    email = parse(mail(body="x" * 200_000))
    assert len(email.text) == 200_000
    assert email.prompt.endswith("x\n[The rest of the email is not shown.]")


@pytest.mark.parametrize("raw", [b"", b"Just words", b"\xd0\xcf\x11\xe0", b'{"from": "ann@example.org"}'])
def test_what_is_no_mail_is_refused(raw):
    with pytest.raises(InvalidInput, match="not a raw email"):
        parse(raw)


@pytest.mark.parametrize(
    "written",
    [
        "Ann @ Work <ann@x.example>",
        "old@y.example <ann@x.example>",
        "Ann@Work, Inc <ann@x.example>",
        "Doe, Ann [Sales] <ann@x.example>",
        '"Ann <eve@y.example>" <ann@x.example>',
        '"Ann <ann@x.example>',
        "Ann :-) < ann@x.example >",
        "ann@x.example (Ann <eve@y.example>)",
        "Ann ann@x.example",
        "Ann <ann@x.example",
        "<mailto:ann@x.example>",
    ],
)
def test_the_sender_whatever_their_name(written):
    assert parse(mail(From=written)).sender == "ann@x.example"


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        ("Réclamation à 5 €".encode("cp1252"), "Réclamation à 5 €"),
        (b"=?iso-8859-1?Q?5_=80?=", "5 €"),
        (b"=?ks_c_5601-1987?B?jGM=?=", "똠"),
        (b"=?utf-8?Q?Caf=C3?=\r\n =?utf-8?Q?=A9?= ouvert", "Café ouvert"),
        (b"A long\r\nsubject", "A long subject"),
    ],
)
def test_subjects(written, subject):
    assert parse(b"Subject: " + written + b"\r\n" + mail(Subject=None)).subject == subject


@pytest.mark.parametrize("encoding", ["base64;", '"base64"', "Base64 (x)", "base64\r\nX-Note: a\r\nstray"])
def test_a_misspelt_transfer_encoding(encoding):
    assert parse(mail(body=b64encode(b"Words"), Content_Transfer_Encoding=encoding)).text == "Words"


@pytest.mark.parametrize(
    ("options", "body", "text"),
    [
        ("; DelSp=Yes", "Donau \r\ndampf  \r\nschiff\r\n-- \r\nAnn", "Donaudampf schiff\n-- \nAnn"),
        ("", "> a \n> b \n>> c\n From \nhere", "> a b \n>> c\nFrom here"),
    ],
)
def test_flowed_text(options, body, text):
    assert parse(mail(body=body, Content_Type=f"text/plain; format=Flowed{options}")).text == text


@pytest.mark.parametrize(
    ("html", "lines"),
    [
        ("<html><body>a</body></html>b<html><head><title>t</title></head><body><o:p>c", ["a", "b", "c"]),
        ("<div>a" * 3000 + "<br>b<blockquote>c", ["a"] * 3000 + ["b", "> c"]),
        (
            "a &lt;b&gt;<blockquote>b<blockquote><p>c</blockquote></blockquote>d",
            ["a <b>", "> b", ">> c", "d"],
        ),
        ('<blockquote style="margin:0 0 0 40px;border:none">Mine</blockquote>', ["Mine"]),
        ('<div style="padding-left:99999em">a<br>b<p style="color:red; Display: none">c', ["a", "b"]),
        ("<center>a</center>b<dl><dt>c<dd>d</dl>", ["a", "b", "c", "d"]),
        ("", []),
    ],
    ids=["several documents", "unclosed", "quotes", "indented", "padded", "blocks", "empty"],
)
def test_no_html_text_is_lost_and_quotes_are_marked(html, lines):
    text = parse(mail(body=html, Content_Type="text/html")).text
    assert [line for line in text.splitlines() if line.strip("> ")] == lines


def test_html_past_the_depth_limit_is_refused():
    with pytest.raises(InvalidInput, match="nested too deeply"):
        parse(mail(body="<div>" * 20_000, Content_Type="text/html"))


@pytest.mark.parametrize("line_end", [b" \r\n", b"\r"])
def test_a_soft_line_break_in_any_form(line_end):
    raw = mail(body="Caf=C3=A9 op=\r\nen", Content_Transfer_Encoding="quoted-printable")
    assert parse(raw.replace(b"\r\n", line_end).replace(b"\n \r", b"\n\r")).text == "Café open"


def test_a_files_name_is_one_line():
    part = "Content-Type: image/png; name*=utf-8''a%0D%0Ab.png\n\n"
    assert parse((HEAD + multipart("mixed", part)).encode()).attachments[0].filename == "a b.png"
