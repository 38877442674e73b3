import asyncio
import os
import signal
import threading

from django.contrib.auth.models import User

from agents_app import tool
from agents_app.wire.messages import text_of
from chat_state import MessengerAgent
from tests.messengers import adapters

FATAL = "kill the web process"
ONE_FROM_EACH_PLATFORM = threading.Barrier(2)


class Mynah(MessengerAgent):
    """Replies "re: <input>". At each "|" it waits to be told to go on, and at "fail" it fails."""

    burst_seconds = 0

    def get_adapters(self):
        return [adapters.for_telegram(), adapters.for_slack()]

    def should_reply(self, message):
        if message.text == FATAL and self.state is None:
            if ONE_FROM_EACH_PLATFORM.wait() == 0:
                self.set_state("killed once")
                os.kill(os.getpid(), signal.SIGKILL)
            signal.pause()
        return super().should_reply(message)

    async def on_chat_message(self, turn):
        asked = next(message for message in reversed(turn.messages) if message["role"] == "user")
        said = text_of(turn.messages[-1]) if turn.continuation else ""
        for number, piece in enumerate(f"re: {text_of(asked)}".replace("@mynah ", "").split("|")):
            while number and await self.astate() != "go on":  # noqa: ASYNC110 - another process sets it.
                await asyncio.sleep(0.02)
            if piece == "fail":
                raise ValueError("a secret cause")
            if piece not in said:
                yield piece


class Teller(MessengerAgent):
    """The test site's model calls its tool."""

    burst_seconds = 0

    def get_adapters(self):
        return [adapters.for_telegram()]

    def get_messenger_user(self, platform, user_id):
        return User.objects.filter(username=user_id).first()

    @tool(needs_approval="auth.change_user", allow_untrusted=True)
    def refund(self) -> str:
        """Refund."""
        return self.update_state(lambda count: (count or 0) + 1)
