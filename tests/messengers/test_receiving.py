import json
from base64 import b64encode
from traceback import TracebackException
from types import SimpleNamespace

import aiohttp
import pytest
from chat_sdk import Modal, TextInput
from chat_sdk.adapters.slack.types import SlackInstallation
from chat_sdk.shared.mock_adapter import create_mock_adapter
from django.db import DatabaseError

from agents_app import Agent, tool
from agents_app.models import Conversation, Fiber, Submission
from agents_app.runtime.worker import runner
from agents_app.testing import drain
from chat_state.adapter import DjangoStateAdapter
from chat_state.bridge import inbox
from chat_state.models import Entry
from tests.files.samples import PHOTO, tables_holding
from tests.messengers import adapters
from tests.messengers.agents import Mynah
from tests.messengers.conftest import settle
from tests.messengers.standins import slack as slacks
from tests.messengers.standins.telegram import ANN, BOB, BOT, GROUP, TOKEN, TOPIC
from tests.support.processes import until
from tests.support.runner import on_runner_loop, texts

PNG = b"\x89PNG a picture"


def work():
    on_runner_loop(lambda: runner.current().serve())
    settle()


def stored():
    return Fiber.objects.filter(kind="message")


def thread(thread_id="telegram:7", bot=Mynah):
    return bot("default").for_thread(thread_id)


def test_a_message_is_stored_before_it_is_acknowledged_and_once_however_it_is_repeated(
    send, telegram, slack, background
):
    hello, ts = telegram.message("hello"), slack.ts()
    post, mention = (
        slack.message("<@UBOT> hi", channel="C1", ts=ts, type=t) for t in ("message", "app_mention")
    )
    for sent in [background(send, each) for each in (hello, hello, post, mention, slacks.retried(post))]:
        sent.result()
    assert [row.status for row in stored()] == ["pending", "pending"]
    work()
    send(hello)
    settle()
    assert [turn.source for turn in Submission.objects.all()] == ["messenger", "messenger"]
    assert texts(thread()) == ["hello", "re: hello"]
    assert thread().parent.name == "default"
    assert (telegram.texts(), len(slack.texts("C1"))) == (["re: hello"], 1)
    assert len(telegram.called("getMe")) == len(slack.called("auth.test")) == 1


def test_a_refused_request_stores_nothing(send, telegram, slack):
    class NotABot(Agent):
        pass

    _, body, headers = telegram.message("hello")
    send(("telegram", body, {**headers, "X-Telegram-Bot-Api-Secret-Token": "guessed"}), expect=401)
    send(slacks.signed(slack.message("hello")[1].decode(), secret="guessed"), expect=401)
    send(("telegram", "é".encode("latin-1"), headers), expect=400)
    send(("telegram", b"{", headers), expect=400)
    send(("discord", body, headers), expect=404)
    for bot in ("nobody", "not-a-bot", "mynah/made-up"):
        send(("telegram", body, headers), bot, expect=404)
    assert not Conversation.objects.exists()
    assert not Entry.objects.exists()


def test_a_challenge_is_answered_in_the_same_response(send):
    response = send(slacks.signed(json.dumps({"type": "url_verification", "challenge": "abc"})))
    assert (response.json(), response["Content-Type"]) == ({"challenge": "abc"}, "application/json")


def test_an_adapter_gets_the_request_untouched_and_its_echo_is_no_page(send, client):
    adapter, seen = create_mock_adapter("echo"), []

    async def handle_webhook(request, options):
        seen.append((request.method, request.url, request.body, request.headers["x-signature"]))
        return {"status": 202, "body": "<script>"}

    class Echoing(Mynah):
        def get_adapters(self):
            adapter.handle_webhook = handle_webhook
            return [adapter]

    form = "application/x-www-form-urlencoded"
    response = client.post("/messengers/echoing/echo?a=%20", "b=+%41", form, headers={"X-Signature": "s"})
    assert seen == [("POST", "http://testserver/messengers/echoing/echo?a=%20", b"b=+%41", "s")]
    assert (response.status_code, response["Content-Type"]) == (202, "text/plain; charset=utf-8")


def test_a_delivery_that_could_not_be_stored_is_taken_when_it_comes_again(send, telegram, slack, monkeypatch):
    def fail(*arguments):
        raise DatabaseError("The disk is full.")

    photo = telegram.message("", caption="look", photo=[{"file_id": "a"}], media_group_id="album")
    requests = [telegram.message("hello"), telegram.message("/start"), photo, slack.message("hello")]
    with monkeypatch.context() as broken:
        broken.setattr(inbox, "store", fail)
        for request in requests:
            assert b"disk" not in send(request, expect=503).content
    for request in requests:
        send(slacks.retried(request))
    assert [row.payload["message"]["text"] for row in stored().order_by("pk")] == [
        "hello",
        "/start",
        "look",
        "hello",
    ]


def test_a_message_is_stored_as_it_was_typed_and_without_the_platforms_tokens(send, telegram, slack):
    nested = "1. " * 1300 + "deep"  # More than the SDK's Markdown parser can take.
    send(telegram.message(nested))
    send(slack.message(nested))
    typed = (
        "1. 2*3*4 &lt;b&gt; __init__.py <https://a.example/?x&amp;y|this> <mailto:a@b.example|a@b.example>"
    )
    send(slack.message(f"{typed} <@UBOB> <!here>", attachments=[{"text": "quoted"}], action_token="a-grant"))
    assert [row.payload["message"]["text"] for row in stored().order_by("pk")] == [
        nested,
        nested,
        "1. 2*3*4 <b> __init__.py [this](https://a.example/?x&y) a@b.example @Bob @here\n\nquoted",
    ]
    assert "a-grant" not in str(list(stored().values()))


def test_a_bot_that_cannot_start_acknowledges_nothing_and_tries_again(send, slack):
    slack.faults["auth.test"].append(slacks.refusal("fatal_error"))
    send(hello := slack.message("hello"), expect=503)
    send(slacks.retried(hello))
    assert stored().count() == 1


@pytest.mark.parametrize(
    "options", [{"mode": "auto"}, {"secret_token": "", "allow_unverified_webhooks": True}]
)
def test_telegram_must_be_in_webhook_mode_with_a_secret(send, telegram, caplog, options):
    class Careless(Mynah):
        async def get_adapters(self):
            return [adapters.for_telegram(**options)]

    send(telegram.message("hello"), "careless", expect=503)
    assert 'mode="webhook" and a secret_token' in caplog.text
    assert telegram.calls == []


def test_adapters_are_a_list_with_one_for_each_platform(send, telegram, caplog):
    class Muddled(Mynah):
        def get_adapters(self):
            return given

    one = adapters.for_telegram()
    for given in (one, {"telegram": one}, [one, one]):  # noqa: B007 - the bot reads it.
        caplog.clear()
        send(telegram.message("hello"), "muddled", expect=503)
        assert "Muddled.get_adapters() must return a list" in caplog.text


def test_a_message_handler_that_would_never_run_is_refused(send, telegram, caplog):
    class Hopeful(Mynah):
        def create_chat(self):
            chat = super().create_chat()
            chat.on_mention(print)
            return chat

    send(telegram.message("hello"), "hopeful", expect=503)
    assert "Hopeful.create_chat() adds a handler for messages" in caplog.text


def test_bots_are_kept_apart(send, telegram):
    other = Mynah.create("other")
    send(hello := telegram.message("hello"))
    send(hello, "mynah/other")
    work()
    assert texts(thread()) == texts(other.for_thread("telegram:7")) == ["hello", "re: hello"]


def test_a_burst_is_one_turn_in_the_order_it_was_written_with_its_speakers_named(send, telegram):
    first = telegram.message("@mynah_bot one", chat=GROUP)
    second = telegram.message("two", sender=BOB, chat=GROUP, reply_to_message={**reply_of_bot(), "text": "x"})
    send(second)
    send(first)
    work()
    asked, _ = thread(f"telegram:{GROUP}").messages
    assert asked["parts"] == [
        {"type": "text", "text": "Ann Lee: @mynah_bot one\n\nBob: two\n\n[In reply to you]\n> x"}
    ]
    assert asked["metadata"]["authors"] == [{"id": "7", "name": "Ann Lee"}, {"id": "8", "name": "Bob"}]
    assert [row.status for row in stored()] == ["completed", "completed"]


def test_on_telegram_a_topic_is_a_thread_and_a_chain_of_replies_is_not(send, telegram):
    send(telegram.message("one", chat=GROUP, reply_to_message=reply_of_bot(), message_thread_id=900))
    for text in ("@mynah_bot two", "three"):
        send(telegram.message(text, chat=GROUP, message_thread_id=TOPIC, is_topic_message=True))
    work()
    assert texts(thread(f"telegram:{GROUP}"))[0] == "Ann Lee: one"
    assert {each.get("message_thread_id"): each["text"] for each in telegram.messages.values()} == {
        None: "re: Ann Lee: one",
        TOPIC: "re: Ann Lee: @\u200bmynah_bot two\n\nAnn Lee: three",
    }


def reply_of_bot():
    return {"message_id": 900, "date": 1, "chat": {"id": GROUP, "type": "supergroup"}, "from": BOT}


def test_a_turn_waits_for_quiet_and_what_is_said_during_its_reply_is_answered_together(
    send, serving, telegram, monkeypatch, gate
):
    monkeypatch.setattr(Mynah, "burst_seconds", 600)
    monkeypatch.setattr(inbox, "asyncio", SimpleNamespace(sleep=lambda seconds: gate.apass()))
    send(telegram.message("one"))
    gate.wait_until_reached()
    send(telegram.message("two|."))
    monkeypatch.setattr(Mynah, "burst_seconds", 0)
    gate.open()
    until(telegram.texts)
    send(telegram.message("three"))
    until(stored().running().exists)
    send(telegram.message("four"))
    thread().set_state("go on")
    settle()
    assert telegram.texts() == ["re: one\n\ntwo.", "re: three\n\nfour"]


def test_in_a_group_it_answers_when_addressed_and_follows_only_real_threads(send, telegram, slack):
    root = slack.ts()
    requests = [
        telegram.message("ignored", chat=GROUP),
        telegram.message("@mynah_bot called", chat=GROUP),
        telegram.message("still ignored", chat=GROUP),
        telegram.message("", chat=ANN["id"], pinned_message={}),
        slack.message("ignored", channel="C1"),
        slack.message("<@UBOT> called", channel="C1", ts=root),
        slack.message("followed", channel="C1", thread_ts=root, user="UBOB"),
        slack.message("its own", channel="C1", thread_ts=root, user=slacks.BOT),
        slack.message("another bot's", channel="C1", thread_ts=root, user="UBOB", bot_id="B2"),
    ]
    for request in requests:
        send(request)
    said = [row.payload["message"]["text"].split()[-1] for row in stored().order_by("pk")]
    assert said == ["called", "called", "followed"]


def test_a_message_that_keeps_failing_is_kept_and_a_retry_adds_no_turn(send, telegram, monkeypatch):
    take = inbox.take

    async def fail_at_the_end(conversation):
        await take(conversation)
        raise RuntimeError("Too late.")

    with monkeypatch.context() as broken:
        broken.setattr(inbox, "take", fail_at_the_end)
        send(telegram.message("one"))
        work()
    assert (stored().get().status, stored().get().failures) == ("error", 3)
    assert stored().get().resume()
    send(telegram.message("two"))
    settle()
    assert texts(thread()) == ["one", "re: one", "two", "re: two"]


def test_a_worker_downloads_attachments_and_a_bad_one_does_not_cost_the_message(send, telegram, slack):
    telegram.files["a"] = slack.files["a.png"] = PNG
    send(telegram.message("", caption="look", photo=[{"file_id": "a"}], media_group_id="album"))
    send(telegram.message("", document={"file_id": "gone", "file_name": "gone.pdf"}, media_group_id="album"))
    send(telegram.message("", document={"file_id": "huge", "file_name": "huge.zip", "file_size": 2**30}))
    file = {
        "url_private": "https://files.slack.com/files-pri/a.png",
        "mimetype": "image/png",
        "name": "a.png",
    }
    send(slack.message("look", subtype="file_share", files=[file]))
    work()
    for conversation in (thread("slack:D1:"), thread()):
        text, picture = conversation.messages[0]["parts"]
        assert picture["url"].endswith(f";base64,{b64encode(PNG).decode()}")
    assert [line.split()[-1] for line in text["text"].split("\n\n")] == ["look", "gone.pdf]", "huge.zip]"]
    assert {call["file_id"] for call in telegram.called("getFile")} == {"a", "gone"}


def test_an_attachment_goes_to_the_storage(bucket, send, telegram):
    telegram.files["a"] = PHOTO
    send(telegram.message("", caption="look", photo=[{"file_id": "a"}]))
    work()
    drain()
    assert (bucket.contents, tables_holding(PHOTO)) == ([PHOTO], set())


def test_each_slack_workspace_is_answered_with_its_own_token(send, slack, monkeypatch):
    class Shared(Mynah):
        def get_adapters(self):
            return [adapters.for_slack(bot_token=None)]

    async def install():
        adapter = (await Shared("default").aget_chat()).get_adapter("slack")
        for token, team in slacks.TEAMS.items():
            await adapter.set_installation(team, SlackInstallation(token, slacks.BOT))

    async def unreadable(state, key):
        raise DatabaseError

    on_runner_loop(install)
    with monkeypatch.context() as broken:
        broken.setattr(DjangoStateAdapter, "get", unreadable)
        send(one := slack.message("one"), "shared", expect=503)
    send(slacks.retried(one), "shared")
    send(slack.message("two", team="T2", channel="D2"), "shared")
    work()
    thread("slack:D2:", Shared).submit_messages("three")
    settle()
    posted = {(message["team"], message["text"]) for message in slack.messages.values()}
    assert posted == {("T1", "re: one"), ("T2", "re: two"), ("T2", "re: three")}
    assert "xoxb" not in str(list(Fiber.objects.values()))
    thread("slack:D2:", Shared).delete()
    assert not Entry.objects.filter(body__contains="D2").exists()


def test_nothing_is_acknowledged_while_the_sites_own_store_of_installations_is_away(send, slack):
    faults = [DatabaseError()]

    async def get_installation(team, is_enterprise):
        if faults:
            raise faults.pop()
        return SlackInstallation(slacks.TOKEN, slacks.BOT)

    class Provided(Mynah):
        def get_adapters(self):
            provider = SimpleNamespace(get_installation=get_installation)
            return [adapters.for_slack(bot_token=None, installation_provider=provider)]

    send(hello := slack.message("hello"), "provided", expect=503)
    send(slacks.retried(hello), "provided")
    assert stored().count() == 1


def test_a_strangers_turn_gets_only_the_tools_meant_for_strangers(send, serving, telegram):
    class Guarded(Mynah):
        @tool
        def refund(self):
            """Refund."""

        @tool(allow_untrusted=True)
        def opening_hours(self):
            """Opening hours."""

        def on_chat_message(self, turn):
            return " ".join(each.name for each in self.get_tools(turn))

    send(telegram.message("hello"), "guarded")
    settle()
    assert telegram.texts() == ["opening_hours"]


def test_buttons_and_commands_reach_added_handlers_once_and_do_not_hold_the_answer(send, telegram, gate):
    seen = []

    class WithButtons(Mynah):
        def create_chat(self):
            chat = super().create_chat()
            chat.on_slash_command("/help", lambda event: seen.append(event.command))

            @chat.on_action
            async def clicked(event):
                await gate.apass()
                await (await self.afor_thread(event.thread_id)).asubmit_messages("clicked")
                seen.append(event.action_id)

            return chat

    click = telegram.click("buy")
    for request in (click, click, telegram.message("/help"), telegram.message("/start")):
        send(request, "with-buttons")
    gate.open()
    until(lambda: "buy" in seen)
    work()
    assert seen == ["/help", "buy"]
    assert [turn.source for turn in Submission.objects.all()] == ["messenger", "messenger"]
    assert telegram.texts() == ["re: clicked", "re: /start"]


def test_a_modals_answer_does_not_wait_for_its_callback(send, slack, telegram, background):
    receiver = f"{telegram.url}/bot{TOKEN}/sendChatAction"  # Any server of ours will do.
    form = Modal(title="?", callback_id="why", callback_url=receiver, children=[TextInput(id="a", label="A")])

    class WithForms(Mynah):
        def create_chat(self):
            chat = super().create_chat()
            chat.on_action(lambda event: event.open_modal(form))
            return chat

    click = {"actions": [{"action_id": "open"}], "channel": {"id": "C1"}, "message": {"ts": "1.0"}}
    send(slacks.interaction(type="block_actions", trigger_id="t", **click), "with-forms")
    [opened] = until(lambda: slack.called("views.open"))
    with telegram.lock:
        submission = slacks.interaction(type="view_submission", view=opened["view"])
        until(background(send, submission, "with-forms").done, "the answer", timeout=10)
    until(lambda: telegram.called("sendChatAction"))


def test_a_failed_call_does_not_put_the_bot_token_in_the_ledger_or_an_error_report(
    send, serving, telegram, monkeypatch, settings, caplog
):
    def time_out(session, url, **options):
        raise aiohttp.ConnectionTimeoutError(f"Connection timeout to host {url}")  # As aiohttp words it.

    settings.AGENTS = {**settings.AGENTS, "DELIVERY_ATTEMPTS": 1}
    on_runner_loop(Mynah("default").aget_chat)
    monkeypatch.setattr(aiohttp.ClientSession, "post", time_out)
    thread().submit_messages("hello")
    settle()
    delivery = Fiber.objects.get(kind="delivery")
    assert "Network error" in delivery.error
    assert TOKEN not in delivery.traceback
    [logged] = [record.exc_info for record in caplog.records if record.exc_info]
    assert TOKEN not in "".join(TracebackException(*logged, capture_locals=True).format())


def test_a_thread_has_its_bots_tenant_or_the_first_that_the_bot_names(send, telegram, slack):
    async def get_installation(team, is_enterprise):
        return SlackInstallation(slacks.TOKEN, slacks.BOT)

    class Landlord(Mynah):
        def get_adapters(self):
            provider = SimpleNamespace(get_installation=get_installation)
            return [adapters.for_slack(bot_token=None, installation_provider=provider)]

        def get_messenger_tenant(self, message, installation_id):
            return installation_id

    Mynah.create("default", tenant="acme")
    send(telegram.message("hello"))
    for channel, team in (("D1", "T1"), ("D1", "T2"), ("D2", "T2")):
        send(slack.message("hello", channel=channel, team=team), "landlord")
    assert [row.conversation.tenant for row in stored().order_by("pk")] == ["acme", "T1", "T1", "T2"]


def test_a_message_and_its_reply_are_in_the_webhooks_trace(otel, send, telegram):
    with otel.span("webhook"):
        send(telegram.message("hello"))
    work()
    until(lambda: len(otel.spans) >= 4, "the spans")
    assert otel.outline[:2] == ["webhook", "  message mynah._take_messages"]
    assert sorted(otel.outline[2:]) == ["    delivery mynah._post_reply", "    invoke_agent mynah"]
