"""A socket that cannot send costs no turn and no message."""

import asyncio
import json

import pytest
from autobahn.exception import Disconnected, PayloadExceededError
from django.db import OperationalError

from agents_app import Agent
from agents_app.live import backpressure, consumer, feed, hub
from agents_app.live.backpressure import SocketSender
from agents_app.live.consumer import RECONNECT
from agents_app.live.routing import route_socket
from agents_app.runtime.execution import bus
from tests.live.visitors import chat_frame, message
from tests.support.processes import until
from tests.support.runner import on_runner_loop, texts
from tests.support.sockets import greeted, scope_of


def test_a_socket_that_fails_to_send_is_closed_and_its_turn_goes_on(local, monkeypatch):
    """The writer that stores the chunks of all turns also sends them to sockets."""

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


class Server:
    """Runs one socket. `at_first_frame` stands for the send of its first frame."""

    def __init__(self, at_first_frame):
        class Left(Agent):
            def authorize(self, user, action):
                return True

            async def on_chat_message(self, turn):
                return "Bye"

        self.agent, self.at_first_frame = Left("c"), at_first_frame
        self.sent, self.close_code = [], None

    def receive_hello(self):
        text = json.dumps(chat_frame(message("Hello")))
        self.incoming.put_nowait({"type": "websocket.receive", "text": text})

    def disconnect(self):
        self.incoming.put_nowait({"type": "websocket.disconnect", "code": 1006})

    async def run(self):
        self.incoming, self.closing, self.ended = asyncio.Queue(), asyncio.Event(), asyncio.Event()
        self.incoming.put_nowait({"type": "websocket.connect"})
        scope, feeds = scope_of("/agents/left/c"), hub._hub()._feeds
        serving = asyncio.create_task(route_socket(None, scope, self.incoming.get, self.send))
        await asyncio.to_thread(until, lambda: texts(self.agent) == ["Hello", "Bye"], "the reply")
        await asyncio.to_thread(until, lambda: self.agent._address not in feeds, "its feed to close")
        self.ended.set()
        await serving

    async def send(self, sent):
        self.sent.append(sent["type"].removeprefix("websocket."))
        if self.sent == ["accept", "send"]:
            await self.at_first_frame(self)
        elif self.sent[-1] == "close":
            self.close_code = sent["code"]
            self.closing.set()
            await self.ended.wait()  # As in uvicorn, for a client that does not read.
            self.disconnect()


@pytest.mark.parametrize(
    ("error", "is_logged"),
    [(Disconnected, False), (BrokenPipeError, False), (TimeoutError, False), (PayloadExceededError, True)],
    ids=["Daphne", "another server", "a slow client", "too large"],
)
def test_a_message_that_came_before_a_send_failed_is_kept(local, caplog, error, is_logged):
    async def fail(server):
        server.receive_hello()  # The server has it, and the consumer has yet to ask.
        raise error

    on_runner_loop((server := Server(fail)).run)
    assert server.sent == ["accept", "send", "close"]
    assert ("failed" in caplog.text) == is_logged


def test_a_message_that_came_before_the_client_fell_too_far_behind_is_kept(local):
    async def fall_behind(server):
        server.receive_hello()
        [socket] = hub._hub()._feeds[server.agent._address][0].watchers
        for _ in range(consumer.MAX_BACKLOG + 1):
            socket.receive_event(bus.Said("{}"))
        await server.closing.wait()

    on_runner_loop((server := Server(fall_behind)).run)
    assert (server.sent, server.close_code) == (["accept", "send", "close"], RECONNECT)


def test_a_client_that_sends_too_much_at_once_is_cut_off(local, monkeypatch):
    async def flood(server):
        server.receive_hello()
        server.receive_hello()
        await server.closing.wait()

    monkeypatch.setattr(consumer, "MAX_BACKLOG_BYTES", 10)
    on_runner_loop((server := Server(flood)).run)
    assert server.close_code == RECONNECT


def test_a_message_that_came_before_the_feed_failed_is_kept(local, monkeypatch):
    def read_update(*args, **kwargs):
        loop.call_soon_threadsafe(server.receive_hello)
        raise OperationalError("Broken.")

    monkeypatch.setattr(feed, "read_update", read_update)
    loop = on_runner_loop(asyncio.get_running_loop)
    on_runner_loop((server := Server(None)).run)
    assert (server.sent, server.close_code) == (["accept", "close"], RECONNECT)


def test_a_message_is_kept_if_the_client_leaves_while_a_send_waits_for_it(local, monkeypatch):
    async def stop_reading(server):
        [socket] = hub._hub()._feeds[server.agent._address][0].watchers
        socket._sender.pauseProducing()
        server.receive_hello()
        server.disconnect()

    monkeypatch.setattr(backpressure, "SLOW_CLIENT_SECONDS", None)
    on_runner_loop((server := Server(stop_reading)).run)
    assert "close" not in server.sent
