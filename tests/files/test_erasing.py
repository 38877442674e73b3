"""No failure leaves a file in the storage for ever, or loses one that is in use."""

from datetime import timedelta

import pytest
from django.core.mail import EmailMessage
from django.db import transaction

from agents_app import Agent
from agents_app.models import Conversation, Fiber, StoredFile
from agents_app.runtime.files import transfers
from agents_app.testing import drain, schedule_clock, scripted_model
from tests.files.samples import PHOTO, REPORT, files_in, with_file
from tests.site.agents import ProbeChat
from tests.support.processes import until

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("bucket")]


@pytest.fixture
def after():
    with schedule_clock() as clock:
        yield lambda **passed: clock.advance(timedelta(**passed)) or drain()


def test_clearing_erases_the_historys_files_and_spares_the_rest(bucket, after):
    agent, other = ProbeChat("c"), ProbeChat("other")
    other.persist_messages(with_file())
    agent.submit_messages([with_file(), with_file(REPORT)])
    agent.send_email(EmailMessage("Hi", "", None, ["a@example.org"], attachments=[("a", b"mailed", "a/b")]))
    with scripted_model("Done."):
        drain()
    agent.clear()
    agent.persist_messages(with_file(REPORT))
    drain()
    assert bucket.contents == [REPORT, b"mailed", PHOTO]
    Fiber.objects.all().delete()  # As pruning does.
    after(days=1)
    assert bucket.contents == [REPORT, PHOTO]
    Conversation.objects.all().delete()
    drain()
    assert (bucket.contents, StoredFile.objects.count()) == ([], 0)


def test_a_file_outlives_its_message_only_as_long_as_its_turn(bucket, after):
    class Trimmed(ProbeChat):
        max_persisted_messages = 1

    with scripted_model("Done."):
        turn = Trimmed("c").submit_messages(with_file())
        drain()
    after(days=1)
    assert bucket.contents == [PHOTO]
    turn.delete()
    after(days=1)
    assert bucket.contents == []


def test_a_rollback_stores_nothing_and_erases_nothing(bucket):
    (agent := ProbeChat("c")).persist_messages(with_file())
    drain()
    with transaction.atomic():
        agent.submit_messages(with_file(REPORT))
        agent.delete()
        transaction.set_rollback(True)
    drain()
    assert bucket.contents == [PHOTO]


def test_an_outage_only_delays(bucket, after):
    (agent := ProbeChat("c")).persist_messages(with_file())
    drain()
    bucket.is_down = True
    with scripted_model("Done.") as model:
        turn = agent.submit_messages(with_file(REPORT))
        drain()
        assert (model.prompts, agent.read_file(agent.messages[1]["parts"][1])) == ([], REPORT)
        bucket.is_down = False
        after(minutes=1)
    assert (turn.wait().text, files_in(model.prompts[0])) == ("Done.", [PHOTO, REPORT])
    assert bucket.contents == [REPORT, PHOTO]

    bucket.is_down = True
    agent.delete()
    drain()
    bucket.is_down = False
    after(minutes=1)
    assert (bucket.contents, StoredFile.objects.count()) == ([], 0)


def test_a_storage_that_fails_holds_up_no_other(bucket, monkeypatch):
    monkeypatch.setattr(transfers, "BATCH", 2)
    for name in "abc":
        transfers._discard("removed", name)
    ProbeChat("c").persist_messages(with_file())
    transfers.sweep()
    assert bucket.contents == [PHOTO]


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_a_conversation_that_is_erased_during_an_upload(bucket, after, is_taken_over):
    def erase():
        agent.delete()
        if is_taken_over:
            after(hours=1)

    (agent := ProbeChat("c")).persist_messages(with_file())
    bucket.before_saving = erase
    drain()
    after(minutes=1)
    assert (bucket.contents, StoredFile.objects.count()) == ([], 0)


@pytest.mark.django_db(transaction=True)
def test_a_running_turns_file_is_uploaded_at_once_and_kept(bucket, serving, gate):
    class Painter(Agent):
        async def on_chat_message(self, turn):
            yield with_file()["parts"][1]
            await gate.apass()

    turn = (agent := Painter("c")).submit_messages("Go")
    gate.wait_until_reached()
    transfers.finish()
    assert bucket.contents == [PHOTO]
    gate.open()
    assert agent.read_file(turn.wait().message["parts"][0]) == PHOTO
    agent.clear()
    until(lambda: not StoredFile.objects.exists(), "the file to be deleted")
    assert bucket.contents == []


@pytest.mark.django_db(transaction=True)
def test_a_crash_in_the_middle_of_an_upload(bucket, deployment, after):
    (bucket.folder / "crash").touch()
    deployment.agents["STORAGE"] = "bucket"
    script = f"from tests.site.agents import ProbeChat; ProbeChat('c').persist_messages({with_file()})"
    assert deployment.manage("shell", "-c", script).returncode == -9
    assert bucket.contents == [b"half"]
    after(minutes=11)
    after(minutes=1)
    assert bucket.contents == [PHOTO]


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_file_that_an_open_transaction_uses_again_is_not_deleted(bucket, background, after):
    (agent := ProbeChat("c")).persist_messages(with_file())
    transfers.finish()
    Conversation.objects.get().messages.all().delete()
    StoredFile.objects.update(due_at=StoredFile.objects.get().created_at)
    with transaction.atomic():
        agent.submit_messages(with_file())
        background(transfers.sweep).result(30)
    assert bucket.contents == [PHOTO]
