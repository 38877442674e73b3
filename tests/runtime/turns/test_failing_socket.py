"""A socket that cannot send costs no turn and no message."""

import asyncio
import json

import pytest
from autobahn.exception import Disconnected, PayloadExceededError

from agents_app import Agent
from agents_app.live import hub
from agents_app.live.backpressure import SocketSender
from agents_app.live.consumer import RECONNECT
from agents_app.live.routing import route_socket
from tests.live.visitors import chat_frame, message
from tests.support.processes import until
from tests.support.runner import on_runner_loop, texts
from tests.support.sockets import greeted, scope_of


def test_a_socket_that_fails_to_send_is_closed_and_its_turn_goes_on(local, monkeypatch):
    """The task that stores the chunks of all turns also sends them to sockets."""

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


@pytest.mark.parametrize(
    ("error", "is_logged"),
    [(Disconnected, False), (BrokenPipeError, False), (TimeoutError, False), (PayloadExceededError, True)],
    ids=["Daphne", "another server", "a slow client", "too large"],
)
def test_a_message_that_came_before_a_send_failed_is_kept(local, caplog, error, is_logged):
    class Left(Agent):
        def authorize(self, user, action):
            return True

        async def on_chat_message(self, turn):
            return "Bye"

    async def converse():
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "websocket.connect"})
        hello = {"type": "websocket.receive", "text": json.dumps(chat_frame(message("Hello")))}

        async def send(sent):
            kinds.append(sent["type"])
            if sent["type"] == "websocket.send":
                incoming.put_nowait(hello)  # The server has it, and the consumer has yet to ask.
                raise error
            if sent["type"] == "websocket.close":
                await released.wait()  # As in uvicorn, for a client that does not read.
                incoming.put_nowait({"type": "websocket.disconnect", "code": 1006})

        released, address = asyncio.Event(), Left("c")._address
        serving = asyncio.create_task(route_socket(None, scope_of("/agents/left/c"), incoming.get, send))
        await asyncio.to_thread(until, lambda: kinds[2:] and address not in feeds(), "its feed to close")
        released.set()
        await serving

    feeds = on_runner_loop(hub._hub)._feeds.keys
    kinds = []
    on_runner_loop(converse)
    until(lambda: texts(Left("c")) == ["Hello", "Bye"], "the reply")
    assert kinds == ["websocket.accept", "websocket.send", "websocket.close"]
    assert ("failed" in caplog.text) == is_logged
