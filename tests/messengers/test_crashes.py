"""Real processes and real adapters, at the platforms' real pace."""

from urllib.request import Request, urlopen

import pytest
from django.contrib.auth.models import User

from agents_app.models import Fiber
from agents_app.wire.messages import text_of
from tests.messengers.agents import FATAL, Mynah, Teller
from tests.messengers.conftest import settle
from tests.messengers.standins.slack import retried
from tests.messengers.standins.telegram import BOB
from tests.support.processes import until
from tests.support.runner import texts

LINES = "A line of the reply.\n" * 20


def test_duplicates_and_killed_processes_each_give_one_turn_and_a_reply_and_buttons_still_work(
    telegram, slack, deployment, background
):
    def send(request, bot="mynah"):
        adapter, body, headers = request
        with urlopen(Request(f"{web.url}/messengers/{bot}/{adapter}", body, headers), timeout=60) as response:
            assert response.status == 200

    def drafts_are_saved():
        replies = Fiber.objects.filter(callback="_post_reply")
        return sum(bool((fiber.snapshot or {}).get("draft")) for fiber in replies.open()) == 2

    web = deployment.web()
    worker = deployment.worker() if deployment.redis else web
    manager = {**BOB, "id": 9}
    User.objects.create(username="9", is_superuser=True)
    send(telegram.message("Refund me.", sender=manager), "teller")
    approve, card = until(telegram.buttons, "an approval's card")["Approve"]
    bot, root = Mynah("default"), slack.ts()
    in_channel = slack.message(f"<@UBOT> {LINES}|The end.", channel="C1", ts=root)
    for request in (telegram.message("one| two"), slack.message("one| two"), in_channel):
        send(request)
        send(retried(request))
    until(lambda: drafts_are_saved() and slack.texts("C1"), "three replies to be under way")

    # Embedded, one death is both. These messages have been verified and are not yet stored.
    if worker is not web:
        worker.kill()
    fatal = [telegram.message(FATAL, sender=BOB), slack.message(FATAL, channel="D2", user="UBOB")]
    for sent in [background(send, request) for request in fatal]:
        with pytest.raises(ConnectionError):
            sent.result()
    web.kill()
    interrupted = [bot.for_thread(each) for each in ("telegram:7", "slack:D1:", f"slack:C1:{root}")]
    for conversation in interrupted:
        conversation.set_state("go on")
    for process in {web, worker}:
        process.start()
    web.wait_for_port(web.port)
    for request in fatal:
        send(retried(request))
    settle()

    assert [conversation.submissions.get().attempts for conversation in interrupted] == [2, 2, 2]
    assert telegram.texts() == slack.texts() == ["re: one two"]
    assert slack.texts("C1")[-1] == text_of(interrupted[2].messages[-1])
    assert slack.texts("C1")[-1].endswith("The end.")
    for thread_id in ("telegram:8", "slack:D2:"):
        assert texts(bot.for_thread(thread_id)) == [FATAL, f"re: {FATAL}"]
    assert telegram.texts(8) == slack.texts("D2") == [f"re: {FATAL}"]
    assert telegram.throttled == 0

    send(telegram.click(approve, sender=manager, message=card), "teller")
    assert until(lambda: Teller("default").for_thread("telegram:9").state, "the approved call") == 1
