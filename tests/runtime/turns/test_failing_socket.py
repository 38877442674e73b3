"""The task that stores the chunks of all turns also sends them to sockets."""

import asyncio

from agents_app import Agent
from agents_app.live.backpressure import SocketSender
from agents_app.live.consumer import RECONNECT
from tests.live.visitors import chat_frame, message
from tests.support.processes import until
from tests.support.runner import on_runner_loop, texts
from tests.support.sockets import greeted


def test_a_socket_that_fails_to_send_is_closed_and_its_turn_goes_on(local, monkeypatch):
    class Watched(Agent):
        def authorize(self, user, action):
            return True

        async def on_chat_message(self, turn):
            while not close_codes:
                yield "more "
                await asyncio.sleep(0.005)
            yield "done"

    async def converse():
        async with greeted("/agents/watched/c") as socket:
            await socket.send(chat_frame(message("Hello")))
            close_codes.append(await socket.close_code())

    def fail(sender, frames):
        raise OSError("Broken.")

    close_codes = []
    monkeypatch.setattr(SocketSender, "send_at_once", fail)
    on_runner_loop(converse)
    assert close_codes == [RECONNECT]
    until(lambda: texts(Watched("c"))[-1].endswith("more done"), "the reply")
