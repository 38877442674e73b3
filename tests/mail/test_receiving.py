"""Routing, storing and handling mail, by each way in."""

import io
import json
from base64 import b64encode
from unittest.mock import patch

import pytest
from django.core.management import CommandError, call_command
from django.urls import include, path

from agents_app import Agent, tool
from agents_app.exceptions import InvalidInput, NoSuchRecipient
from agents_app.mail.receiving import receive
from agents_app.models import Conversation, ReceivedEmail
from tests.mail.agents import Desk
from tests.mail.samples import mail, settled
from tests.support.processes import until
from tests.support.runner import texts

pytestmark = pytest.mark.usefixtures("configure", "local")


def conversations(raw, **options):
    return [str(receipt.conversation) for receipt in receive(raw, **options)]


def test_by_default_only_a_signed_address_is_open(echo, settings):
    agent = echo("Ünïcode " * 30)
    address = agent.reply_address
    assert len(address.partition("@")[0]) <= 64
    other = echo("other").reply_address
    for forged in ["echo@in.example.com", "echo+other@in.example.com", other[:-48] + address[-48:]]:
        with pytest.raises(NoSuchRecipient):
            receive(mail(forged))
    assert not ReceivedEmail.objects.exists()
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "new", [settings.SECRET_KEY]
    assert conversations(mail(address.upper())) == [f"echo/{agent.name}"]


def test_erasing_a_conversation_erases_its_mail_and_closes_its_address(echo):
    address = echo("c").reply_address
    receive(mail(address))
    Conversation.objects.all().delete()
    echo.create("c")
    assert not ReceivedEmail.objects.exists()
    with pytest.raises(NoSuchRecipient):
        receive(mail(address))


def test_which_recipient_counts():
    signed = Desk("signed").reply_address
    assert conversations(mail(), recipient="<Desk+Blind@in.example.com>") == ["desk/blind"]
    assert conversations(mail("desk+theirs@example.org, desk+ours@in.example.com")) == ["desk/ours"]
    assert conversations(mail(Cc=signed)) == ["desk/signed"]


def test_each_conversation_that_is_addressed_gets_the_mail():
    assert conversations(mail("desk+a@in.example.com", Cc="desk+b@in.example.com")) == ["desk/a", "desk/b"]
    out = io.StringIO()
    with patch("sys.stdin", io.TextIOWrapper(io.BytesIO(mail()))):
        call_command("agents", "mail", *(f"--recipient=desk+{n}@in.example.com" for n in "xy"), stdout=out)
    assert out.getvalue() == "Accepted: desk/x\nAccepted: desk/y\n"
    with pytest.raises(InvalidInput, match="more than 100"):
        receive(mail(", ".join(f"desk+{n}@in.example.com" for n in range(101))))


def test_an_agent_decides_what_is_automatic():
    class Grouped(Desk):
        @classmethod
        def is_automatic_email(cls, email):
            return email.automatic and email.headers.get("List-Id") != "<help.example.com>"

    class Older(Desk):
        @tool
        def is_automatic_email(self, subject: str) -> bool: ...

    to = ", ".join(f"{slug}+c@in.example.com" for slug in ("desk", "grouped", "older"))
    receipts = receive(mail(to, Precedence="list", List_Id="<help.example.com>"))
    assert [receipt.automatic for receipt in receipts] == [True, False, True]
    assert [each("c").fibers.count() for each in (Desk, Grouped, Older)] == [0, 1, 0]


def test_a_contact_forms_mail_is_the_customers(serving, mailoutbox, settings):
    class Form(Desk):
        @classmethod
        def route_email(cls, email):
            return email.sender

    settings.DEFAULT_FROM_EMAIL = "Shop <Shop@example.com>"
    for number, own in enumerate(["shop@example.com", "desk@in.example.com", "www@in.example.com"]):
        raw = mail(
            "form@in.example.com", From=own, Reply_To="Bo <bo@example.org>", Message_ID=f"<{number}@x>"
        )
        assert conversations(raw) == ["form/bo@example.org"]
    settled(Form("bo@example.org"))
    receive(mail("form@in.example.com", From="shop@example.com"))
    [handler] = settled(Form("shop@example.com"))
    assert (handler.status, "site's own shop@example.com" in handler.error) == ("error", True)
    assert [each.to for each in mailoutbox] == [["bo@example.org"]] * 3


def test_a_stranger_who_mails_themselves_cannot_name_another_sender():
    raw = mail("desk+c@evil.example", From="desk+c@evil.example", Reply_To="bo@example.org")
    receive(raw)  # A blind copy, with no envelope.
    assert Desk("c").emails.get().sender == "desk+c@evil.example"
    receive(mail(From="desk+d@shop.example", Reply_To="bo@example.org"), recipient="desk+d@shop.example")
    assert Desk("d").emails.get().sender == "bo@example.org"


@pytest.mark.parametrize("message_id", ["<1@example.org>", f"<{'x' * 3000}@example.org>", None])
def test_a_mail_is_handled_once(serving, message_id):
    seen = []

    class Reader(Desk):
        async def on_email(self, email):
            seen.append((email.text, email.recipient, email.raw))

    raw = mail("reader+c@in.example.com", "A\0B", Message_ID=message_id)
    again = b"Received: by another server\n" + raw.replace(b"\r\n", b"\n")
    assert [receive(each)[0].accepted for each in (raw, again)] == [True, False]
    settled(Reader("c"))
    Reader("c").emails.delete()
    assert not receive(raw)[0].accepted
    assert seen == [("A\ufffdB", "reader+c@in.example.com", raw)]


def test_simultaneous_deliveries_store_one(background):
    attempts = [background(receive, mail()) for _ in range(8)]
    assert sum(attempt.result(60)[0].accepted for attempt in attempts) == 1
    assert (Desk("c").emails.count(), Desk("c").fibers.count()) == (1, 1)


def test_a_mail_turn_gets_only_tools_for_strangers(serving, mailoutbox):
    class Careful(Agent):
        @tool
        def refund(self) -> None: ...

        @tool(allow_untrusted=True)
        def hours(self) -> None: ...

        def on_chat_message(self, turn):
            return f"{turn.source}: {[each.name for each in self.get_tools(turn)]}"

    receive(mail(Careful("c").reply_address))
    settled(Careful("c"))
    assert [each.body for each in mailoutbox] == ["email: ['hours']"]


def test_a_repeated_handler_neither_asks_nor_mails_twice(serving, smtp):
    class Shaky(Desk):
        def on_email(self, email):
            super().on_email(email)
            if self.fiber.attempt == 1:
                raise RuntimeError("after the reply")

    receive(mail("shaky+c@in.example.com"))
    handler, _delivery = settled(Shaky("c"))
    assert (handler.status, handler.attempts) == ("completed", 2)
    assert (Shaky("c").submissions.count(), len(smtp.messages)) == (1, 1)


def test_a_failing_turn_mails_nothing_and_stays_visible(serving, smtp):
    class Broken(Desk):
        def on_chat_message(self, turn):
            raise ValueError("a secret cause")

    receive(mail("broken+c@in.example.com"))
    [handler] = settled(Broken("c"))
    assert (handler.status, handler.attempts, smtp.messages) == ("error", 3, [])


def test_an_unmarked_loop_is_cut_off(serving, configure, mailoutbox):
    configure(MAX_EMAILS_PER_HOUR=2)
    for number in range(3):
        receive(mail(Message_ID=f"<{number}@example.org>"))
    receive(mail(From="bo@example.org", Message_ID="<bo@example.org>"))
    [stopped] = [fiber for fiber in settled(Desk("c")) if fiber.status == "error"]
    assert "mail loop" in stopped.error
    assert sorted(each.to[0] for each in mailoutbox) == ["ann@example.org"] * 2 + ["bo@example.org"]


def test_the_raw_route(client, configure):
    def post(raw, token="token", query=""):
        headers = {"Authorization": f"Bearer {token}"}
        return client.post(f"/agents/mail{query}", raw, content_type="message/rfc822", headers=headers)

    assert post(mail(), "wrong").status_code == post(mail(), "").status_code == 401
    assert (post(mail("desk@in.example.com")).status_code, post(b"words").status_code) == (422, 400)
    assert not Conversation.objects.exists()
    large = mail("else@example.org", "x" * 3_000_000)
    first, again = (post(large, query="?recipient=desk+c@in.example.com") for _ in range(2))
    assert (first.status_code, again.status_code) == (202, 200)
    assert first.json() == {"accepted": True, "conversations": ["desk/c"]}
    assert bytes(Desk("c").emails.get().raw) == large
    configure(MAX_EMAIL_BYTES=1000)
    assert (post(large).status_code, post(large).json()["error"][-12:]) == (413, "1,000 bytes.")
    configure(MAIL_TOKEN="")
    assert post(mail(), "").status_code == 404


urlpatterns = [path("anymail/", include("anymail.urls"))]


@pytest.mark.urls(__name__)
def test_providers_deliver_through_anymail(client, settings, serving):
    settings.ANYMAIL = {"WEBHOOK_SECRET": "user:password"}
    headers = {"Authorization": f"Basic {b64encode(b'user:password').decode()}"}

    def postmark(recipient):
        fields = {
            "FromFull": {"Email": "ann@example.org", "Name": "Änn"},
            "ToFull": [{"Email": "else@example.org"}],
            "OriginalRecipient": recipient,
            "Subject": "Grüße",
            "HtmlBody": "<p>Ça va?</p>",
            "Attachments": [{"Name": "é.txt", "Content": "aGk=", "ContentType": "text/plain"}],
        }
        return client.post("/anymail/postmark/inbound/", fields, "application/json", headers=headers)

    recipients = ["desk+c@in.example.com", "desk+c@in.example.com", "nobody@in.example.com"]
    assert [postmark(each).status_code for each in recipients] == [200] * 3
    raw = mail(body="Grüße", Content_Type="text/plain; charset=utf-8").decode()
    fields = {
        "email": raw,
        "envelope": json.dumps({"to": ["desk+d@in.example.com"], "from": "a@example.org"}),
    }
    assert client.post("/anymail/sendgrid/inbound/", fields, headers=headers).status_code == 200
    settled(Desk("c"))
    settled(Desk("d"))
    assert texts(Desk("c")) == [
        "Email from ann@example.org\nSubject: Grüße\nAttachments, not shown: é.txt\n\nÇa va?",
        "You wrote: Ça va?",
    ]
    assert texts(Desk("d"))[1] == "You wrote: Grüße"


def test_the_command_reads_a_file(tmp_path):
    (file := tmp_path / "a.eml").write_bytes(mail())
    out = io.StringIO()
    for _ in range(2):
        call_command("agents", "mail", str(file), stdout=out)
    assert out.getvalue() == "Accepted: desk/c\nAlready received: desk/c\n"


@pytest.mark.parametrize(
    ("raw", "code"),
    [(b"words", 65), (None, 66), (mail("who@in.example.com"), 67), (mail("desk+bug@in.example.com"), 75)],
)
def test_the_command_tells_a_mail_server_whether_to_try_again(tmp_path, raw, code):
    if raw:
        (tmp_path / "a.eml").write_bytes(raw)
    with pytest.raises(CommandError) as failure:
        call_command("agents", "mail", str(tmp_path / "a.eml"))
    assert failure.value.returncode == code


def test_a_piped_mail_is_answered_by_another_process(deployment, smtp):
    piped = deployment.manage("agents", "mail", "--recipient", "DESK+p@in.example.com", input=mail().decode())
    assert (piped.returncode, piped.stdout) == (0, "Accepted: desk/p\n")
    deployment.runner()
    [reply] = until(lambda: smtp.messages, "the reply")
    assert reply.get_content().strip() == "You wrote: Hello"


def test_a_broken_deploy_bounces_no_mail(deployment):
    deployment.agents["RUNNER"] = "neither"
    assert deployment.manage("agents", "mail", input=mail().decode()).returncode == 75
