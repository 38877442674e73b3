"""With `STORAGE`, each kind of file leaves the rows, and still gets where it is going."""

from email.mime.image import MIMEImage

import pydantic_ai
import pytest
from django.core import checks
from django.core.files.base import ContentFile
from django.core.mail import EmailMessage
from django.urls import reverse

from agents_app import Agent, tool
from agents_app.exceptions import InvalidInput
from agents_app.mail.receiving import receive
from agents_app.models import StoredFile, TurnStep
from agents_app.testing import drain, scripted_model, send_as, tool_call
from agents_app.wire.files import data_url
from tests.files.samples import PHOTO, REPORT, files_in, tables_holding, with_file
from tests.site.agents import ProbeChat

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("bucket")]


def prompt_of(agent, *responses, saying="Go"):
    with scripted_model(*responses, "Done.") as model:
        agent.submit_messages(saying)
        drain()
    return model.prompts[-1]


def test_uploads_and_tools_files_are_in_no_row_and_reach_the_model(bucket):
    class Reporter(ProbeChat):
        @tool
        def report(self):
            return ContentFile(REPORT, name="report.pdf")

        def on_chat_response(self, result):
            self.set_state(self.read_file(result.message["parts"][2]) == REPORT and {"count": 1})

    with scripted_model(tool_call("report"), "Done.") as model:
        send_as(None, agent := Reporter("c"), [with_file(), with_file()])
        drain()
    assert files_in(model.prompts[-1]) == [PHOTO, PHOTO, REPORT]
    assert bucket.contents == [REPORT, PHOTO]
    assert tables_holding(PHOTO) == tables_holding(REPORT) == set()
    assert agent.state == {"count": 1}


def test_every_way_in_for_server_code(bucket):
    class Painter(Agent):
        def on_chat_message(self, turn):
            yield with_file(b"yielded" * 20)["parts"][1]

    (agent := Painter("c")).persist_messages(with_file(b"persisted" * 20))
    agent.save_messages(lambda history: [*history, with_file(b"computed" * 20)])
    drain()
    assert bucket.contents == [b"computed" * 20, b"persisted" * 20, b"yielded" * 20]
    assert not any(map(tables_holding, bucket.contents))


def test_a_pydantic_agent_replays_a_step_with_its_file(bucket):
    def report():
        return pydantic_ai.BinaryContent(REPORT, media_type="application/pdf")

    class Hosted(Agent):
        pydantic_agent = pydantic_ai.Agent(tools=[report])

    agent = Hosted("c")
    assert files_in(prompt_of(agent, tool_call("report"), saying=with_file())) == [PHOTO, REPORT]
    assert (bucket.contents, tables_holding(REPORT)) == ([REPORT, PHOTO], set())

    # As after a crash: the steps are recorded, apart from the last request.
    TurnStep.objects.filter(name="model request").latest("pk").delete()
    agent.submissions.get().conversation.messages.all().delete()
    agent.submissions.get().tool_calls.all().delete()
    TurnStep.objects.update(submission=agent.submit_messages("Again"), reply_steps=0)
    with scripted_model("Done.") as model:
        drain()
    assert [files_in(prompt) for prompt in model.prompts] == [[REPORT]]


def test_an_agent_may_pass_its_files_on_and_nobody_else_may(bucket):
    class Boss(Agent):
        def on_chat_message(self, turn):
            helper = self.sub_agent(ProbeChat, "helper")
            return helper.ask(turn.messages) + helper.save_messages(turn.messages).text

    with scripted_model("One.", "Two.") as model:
        (boss := Boss("c")).submit_messages(with_file())
        drain()
    assert list(map(files_in, model.prompts)) == [[PHOTO], [PHOTO]]
    assert bucket.contents == [PHOTO, PHOTO]

    [stored, _], other = boss.messages, ProbeChat("other")
    with pytest.raises(InvalidInput, match="another conversation"):
        other.persist_messages(stored)
    with pytest.raises(InvalidInput, match="data: URL"):
        send_as(None, other, stored)
    with pytest.raises(FileNotFoundError):
        other.read_file(stored["parts"][1])


@pytest.mark.parametrize("how", ["yield", "persist"])
def test_a_file_from_a_sub_agent_is_copied(bucket, how):
    class Curator(Agent):
        def on_chat_message(self, turn):
            [message] = self.sub_agent(ProbeChat, "painter").messages
            yield message["parts"][1] if how == "yield" else self.persist_messages(message) or "Done."

    (painter := (agent := Curator("c")).sub_agent(ProbeChat, "painter")).persist_messages(with_file())
    agent.submit_messages("Go")
    drain()
    painter.delete()
    drain()
    parts = [part for message in agent.messages for part in message["parts"] if part["type"] == "file"]
    assert list(map(agent.read_file, parts)) == bucket.contents == [PHOTO]


def test_files_open_after_the_setting_is_turned_on_or_off(bucket, settings, client):
    def store(storage, content):
        settings.AGENTS = {**settings.AGENTS, "STORAGE": storage}
        agent.persist_messages(with_file(content))

    agent = ProbeChat("c")
    store(None, PHOTO)
    assert not StoredFile.objects.exists()
    store("bucket", PHOTO + b"2")
    store(None, PHOTO + b"3")
    expected = [PHOTO, PHOTO + b"2", PHOTO + b"3"]
    assert files_in(prompt_of(agent)) == expected
    assert [agent.read_file(each["parts"][1]) for each in agent.messages[:3]] == expected
    assert bucket.contents == [PHOTO + b"2"]
    agent.delete()
    drain()
    assert bucket.contents == []


def test_a_file_that_is_gone_is_only_named_to_the_model(bucket):
    (agent := ProbeChat("c")).persist_messages(with_file())
    drain()
    bucket.delete(StoredFile.objects.get().name)
    assert "cannot open: a]'" in str(prompt_of(agent).messages)
    agent.clear()
    drain()
    assert not StoredFile.objects.exists()


@pytest.mark.filterwarnings("ignore:MIMEBase attachments")
def test_mail_in_and_out(bucket, settings, mailoutbox, admin_client):
    class Office(Agent):
        def on_email(self, email):
            answer = EmailMessage("Yours", "Here.", None, [email.sender])
            answer.attach("a.png", email.attachments[0].content, "image/png")
            answer.attach("b.txt", "Grüße " * 20, "text/plain")
            answer.attach(MIMEImage(REPORT, "png"))
            self.send_email(answer)

    settings.AGENTS = {**settings.AGENTS, "MAIL_DOMAIN": "in.example.com"}
    sent = EmailMessage("Hi", "A photo.", "ann@example.org", [(agent := Office("c")).reply_address])
    sent.attach("a.png", PHOTO, "image/png")
    receive(raw := sent.message().as_bytes())
    drain()
    photo, text, part = mailoutbox[0].attachments
    assert (photo[1], text[1], part.get_payload(decode=True)) == (PHOTO, "Grüße " * 20, REPORT)
    assert len(bucket.contents) == 4
    assert not any(map(tables_holding, bucket.contents))

    row = agent.emails.get()
    assert agent.read_file(row) == raw
    page, original = (
        reverse(f"admin:agents_app_receivedemail_{n}", args=[row.pk]) for n in ("change", "raw")
    )
    assert "A photo." in admin_client.get(page).text
    assert admin_client.get(original).content == raw
    bucket.is_down = True
    assert "cannot be read" in admin_client.get(page).text
    assert admin_client.get(original).status_code == 503


def test_a_short_request_cannot_name_one_file_without_end(settings, client):
    settings.AGENTS = {**settings.AGENTS, "MAX_MESSAGE_BYTES": 50_000}
    (agent := ProbeChat("c")).persist_messages(with_file(bytes(30_000)))
    [shown] = client.get("/agents/probe-chat/c/get-messages").json()
    assert send_as(None, agent, {**shown, "id": "once"})
    with pytest.raises(InvalidInput, match="too large"):
        send_as(None, agent, {**shown, "id": "twice", "parts": shown["parts"] * 2})


def test_a_malformed_file_from_server_code_is_stored_as_before():
    (sent := with_file())["parts"][1]["url"] = data_url("image/png", PHOTO) + "!"
    (agent := ProbeChat("c")).persist_messages(sent)
    assert agent.messages == [sent]


def test_checks(settings, tmp_path):
    def found(alias, folder="private"):
        own = {
            "BACKEND": "django.core.files.storage.FileSystemStorage",
            "OPTIONS": {"location": tmp_path / folder},
        }
        settings.STORAGES = {**settings.STORAGES, "disk": own}
        settings.AGENTS = {**settings.AGENTS, "STORAGE": alias}
        return [message.id for message in checks.run_checks(tags=["agents"])]

    settings.MEDIA_ROOT, settings.MEDIA_URL = tmp_path / "media", "/media/"
    assert found("bucket") == found("disk") == []
    assert found("default") == found("disk", "media/chats") == ["agents_app.W040"]
    assert found("missing") == ["agents_app.E040"]
