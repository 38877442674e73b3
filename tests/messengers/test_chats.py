"""How long a process keeps a bot's `Chat`."""

import gc
import weakref

from chat_state.bridge import chats
from tests.messengers import adapters
from tests.messengers.agents import Mynah
from tests.messengers.conftest import settle
from tests.messengers.standins import slack as slacks
from tests.support.processes import until
from tests.support.runner import on_runner_loop


def test_a_changed_token_or_secret_is_used_at_once(send, serving, telegram, slack):
    secret, slack_token = "first", slacks.TOKEN

    class Rotating(Mynah):
        def get_adapters(self):
            on_telegram = adapters.for_telegram(bot_token=telegram.token)
            return [on_telegram, adapters.for_slack(bot_token=slack_token, signing_secret=secret)]

    def signed_with(secret):
        return slacks.signed(slack.message("hi")[1].decode(), secret=secret)

    send(telegram.message("one"), "rotating")
    settle()
    telegram.token = "4242:another"
    Rotating("default").for_thread("telegram:7").submit_messages("two")
    until(lambda: telegram.texts() == ["re: one", "re: two"], timeout=10)
    secret = "second"
    send(signed_with("first"), "rotating", expect=401)
    slack_token = "xoxb-second"
    send(signed_with("second"), "rotating")
    settle()
    assert [message["team"] for message in slack.messages.values()] == ["T2"]
    assert len(telegram.called("getMe")) == 4


def test_the_least_recently_used_bots_are_dropped_but_not_while_a_handler_runs(
    send, telegram, monkeypatch, gate
):
    class TenantBot(Mynah):
        def create_chat(self):
            chat = super().create_chat()

            @chat.on_action
            async def clicked(event):
                await gate.apass()
                await event.thread.post("done")

            return chat

    def alive():
        gc.collect()
        return {name for name, chat in made.items() if chat()}

    monkeypatch.setattr(chats, "MAX_KEPT", 3, raising=False)
    send(telegram.click("buy"), "tenant-bot")
    gate.wait_until_reached()
    made = {}
    for name in ("default", "a", "b", "a", "c"):
        made[name] = weakref.ref(on_runner_loop(TenantBot(name).aget_chat))
    until(lambda: alive() == {"default", "a", "c"}, timeout=10)
    gate.open()
    until(lambda: telegram.texts() == ["done"])
