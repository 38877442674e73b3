"""A client of the socket route within the test's process, for tests that look inside the server."""

import json
from contextlib import asynccontextmanager
from functools import partial

from asgiref.testing import ApplicationCommunicator

from agents_app.live.routing import route_socket

TIMEOUT = 30


class Socket(ApplicationCommunicator):
    async def send(self, frame):
        await self.send_input({"type": "websocket.receive", "text": json.dumps(frame)})

    async def until(self, flag):
        """Read up to a frame that has this flag set."""
        while not json.loads((await self.receive_output(TIMEOUT)).get("text", "{}")).get(flag):
            pass

    async def close_code(self):
        while (message := await self.receive_output(TIMEOUT))["type"] != "websocket.close":
            pass
        return message["code"]


def scope_of(path):
    return {"type": "websocket", "path": path, "headers": [], "query_string": b""}


@asynccontextmanager
async def greeted(path):
    socket = Socket(partial(route_socket, None), scope_of(path))
    await socket.send_input({"type": "websocket.connect"})
    await socket.until("connect")
    yield socket
    await socket.send_input({"type": "websocket.disconnect", "code": 1000})
    await socket.wait(TIMEOUT)
