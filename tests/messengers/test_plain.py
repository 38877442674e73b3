"""A `Chat` of the site's own, with the SDK's handlers and strategies, on our state adapter."""

import asyncio
import json

import chat_sdk.chat
import pytest
from chat_sdk import Actions, Button, Card, Chat, ConcurrencyConfig, Modal, ModalResponse, TextInput
from chat_sdk.types import HistoryConfig, ListQuery, UserHistoryConfig

from agents_app import get_current_agent
from agents_app.models import Fiber
from chat_state import MessengerAgent, create_chat_sdk_state
from tests.messengers import adapters
from tests.messengers.standins.slack import interaction
from tests.support.processes import until
from tests.support.runner import on_runner_loop


@pytest.fixture
def plain(send):
    """Defines the agent `plain`, whose chat is given its handlers by the decorated function."""

    def configured(**options):
        def define(add_handlers):
            class Plain(MessengerAgent):
                def create_chat(self):
                    both = {"telegram": adapters.for_telegram(), "slack": adapters.for_slack()}
                    chat = Chat(
                        adapters=both, state=create_chat_sdk_state(), user_name="p", logger="warn", **options
                    )
                    add_handlers(chat)
                    return chat

            return Plain("default")

        return define

    return configured


def restart(bot):
    """What is read after this comes from the database, and not from an adapter's memory."""
    from chat_state.bridge import chats

    async def forget():
        await (await bot.aget_chat()).shutdown()
        chats._chats.clear()

    on_runner_loop(forget)


def queued(bot):
    async def depth():
        return await (await bot.aget_chat()).get_state().queue_depth("telegram:7")

    return on_runner_loop(depth)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("drop", [["a"]]),
        ("queue", [["a"], ["b", "c"]]),
        ("burst", [["a"], ["b", "c"]]),
        ("debounce", [["a"], ["b", "c"]]),
    ],
)
def test_messages_that_come_during_a_handler_follow_the_strategy(
    plain, send, telegram, gate, capsys, strategy, expected
):
    batches, printed = [], []

    @plain(concurrency=ConcurrencyConfig(strategy, debounce_ms=20))
    def bot(chat):
        @chat.on_mention
        async def handle(thread, message, context=None):
            await gate.apass()
            await thread.post(f"{get_current_agent().slug}: {message.text}")
            batches.append([each.text for each in [*(context.skipped if context else []), message]])

    def refusals():
        printed.append(capsys.readouterr().err)
        return "".join(printed).count("Message processing error")

    send(telegram.message("a"), "plain")
    gate.wait_until_reached()
    for number, text in enumerate("bc", 1):
        send(telegram.message(text), "plain")
        until(lambda n=number: (refusals() if strategy == "drop" else queued(bot)) == n)
    gate.open()
    until(lambda: batches == expected)
    assert telegram.texts() == [f"plain: {batch[-1]}" for batch in expected]
    assert not Fiber.objects.exists()


@pytest.mark.parametrize("strategy", ["burst", "debounce"])
def test_messages_that_come_close_together_are_one_batch(plain, send, telegram, gate, monkeypatch, strategy):
    batches, window, sleep = [], 1234, chat_sdk.chat._sleep
    monkeypatch.setattr(chat_sdk.chat, "_sleep", lambda ms: gate.apass() if ms == window else sleep(ms))

    @plain(concurrency=ConcurrencyConfig(strategy, debounce_ms=window))
    def bot(chat):
        chat.on_mention(lambda thread, message, context: batches.append([*context.skipped, message]))

    for number, text in enumerate("abc", 1):
        send(telegram.message(text), "plain")
        until(lambda n=number: queued(bot) == n)
    gate.open()
    until(lambda: batches)
    assert [[message.text for message in batch] for batch in batches] == [["a", "b", "c"]]


def test_dedupe_subscriptions_state_history_and_transcripts_outlast_the_chat(plain, send, telegram):
    done = []
    history = HistoryConfig(user=UserHistoryConfig(identity=lambda who: f"user-{who.author.user_id}"))

    @plain(concurrency="concurrent", history=history)
    def bot(chat):
        @chat.on_mention
        async def first(thread, message, context=None):
            await thread.subscribe()
            await thread.set_state({"topic": message.text})
            await thread.channel.set_state({"language": "fr"})
            await chat.history.user.append(thread, message)
            await thread.post("noted")
            done.append("first")

        @chat.on_subscribed_message
        async def later(thread, message, context=None):
            done.append((message.text, await thread.get_state(), await thread.channel.get_state()))

    async def recall():
        chat = await bot.aget_chat()
        transcript = await chat.history.user.list(ListQuery("user-7"))
        return [
            [each.text async for each in chat.thread("telegram:7").all_messages()],
            [e.text for e in transcript],
        ]

    send(tea := telegram.message("tea"), "plain")
    until(lambda: done)
    restart(bot)
    send(tea, "plain")
    send(telegram.update(message=json.loads(tea[1])["message"]), "plain")  # The same under a new update's id.
    send(telegram.message("milk"), "plain")
    until(lambda: len(done) > 1)
    restart(bot)
    assert on_runner_loop(recall) == [["tea", "noted", "milk"], ["tea"]]
    assert done == ["first", ("milk", {"topic": "tea"}, {"language": "fr"})]


def test_a_callback_token_and_a_modals_context_outlast_the_chat(plain, send, slack, telegram):
    opened = []
    # Any server of ours will do to receive the callback.
    callback_url = f"{telegram.url}/bot{adapters.telegram.TOKEN}/sendChatAction"

    @plain()
    def bot(chat):
        @chat.on_action
        async def clicked(event):
            form = Modal(title="Why?", callback_id="why", children=[TextInput(id="reason", label="Reason")])
            await event.open_modal(form)
            opened.append(event.value)

        @chat.on_modal_submit
        def submitted(event):
            return ModalResponse("errors", errors={"reason": event.related_thread.id})

    async def post_card():
        button = Button(id="refund", label="Refund", value="order 1", callback_url=callback_url)
        await (
            (await bot.aget_chat()).thread("slack:C1:1.0").post(Card(title="?", children=[Actions([button])]))
        )

    on_runner_loop(post_card)
    [button] = slack.called("chat.postMessage")[0]["blocks"][-1]["elements"]
    assert "order 1" not in button["value"]
    restart(bot)
    where = {"channel": {"id": "C1"}, "message": {"ts": "2.0", "thread_ts": "1.0"}}
    send(interaction(type="block_actions", trigger_id="t", actions=[button], **where), "plain")
    until(lambda: opened and telegram.called("sendChatAction"))
    assert opened == [telegram.called("sendChatAction")[0]["value"]] == ["order 1"]
    restart(bot)
    response = send(interaction(type="view_submission", view=slack.called("views.open")[0]["view"]), "plain")
    assert response.json() == {"response_action": "errors", "errors": {"reason": "slack:C1:1.0"}}


def test_a_chat_is_kept_per_bot_and_event_loop(plain):
    bot = plain()(lambda chat: None)

    async def on_a_loop_of_its_own():
        chats = await asyncio.gather(bot.aget_chat(), type(bot)("default").aget_chat())
        await chats[0].shutdown()
        return chats

    one, same = asyncio.run(on_a_loop_of_its_own())
    on_loop = on_runner_loop(bot.aget_chat)
    assert one is same
    assert on_loop is not one
    assert on_loop is on_runner_loop(bot.for_thread("telegram:7").aget_chat)
    assert on_loop is not on_runner_loop(type(bot)("other").aget_chat)
