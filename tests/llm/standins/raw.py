"""A server on the test's own loop that sends exactly the bytes it is told to, when it is told to."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, suppress

from tests.llm.standins.chat import Chat
from tests.llm.standins.messages import Messages
from tests.llm.standins.responses import Responses
from tests.llm.standins.script import Text

APIS = {"openai": Responses, "openai-chat": Chat, "ollama": Chat, "anthropic": Messages}
END = b"0\r\n\r\n"


def head(*headers):
    lines = ["HTTP/1.1 200 OK", "Content-Type: text/event-stream", "Transfer-Encoding: chunked", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def chunked(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def frame(event, line_end="\n"):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    return f"{name}data: {data}\n\n".replace("\n", line_end).encode(errors="backslashreplace")


def frames(provider, text="Fine.", token_length=None):
    return [chunked(frame(e)) for e in APIS[provider]().events([Text(text, token_length=token_length)])]


class RawServer:
    """`answer(reader, writer)` is awaited for each request. It returns True to keep the connection open."""

    def __init__(self, answer):
        self.answer = answer
        self.heads, self.bodies, self.connections = [], [], []

    @asynccontextmanager
    async def running(self, ssl=None):
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=ssl, backlog=2000)
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()
            for task in self.connections:
                task.cancel()
            await asyncio.gather(*self.connections)

    async def _serve(self, reader, writer):
        self.connections.append(asyncio.current_task())
        with suppress(asyncio.CancelledError, asyncio.IncompleteReadError, OSError):
            while True:
                self.heads.append(request := (await reader.readuntil(b"\r\n\r\n")).decode())
                length = re.search(r"content-length: (\d+)", request, re.I)
                self.bodies.append(await reader.readexactly(int(length[1]) if length else 0))
                if not await self.answer(reader, writer):
                    break
        writer.close()


def sending(*pieces, keep_open=True):
    async def answer(reader, writer):
        for piece in pieces:
            writer.write(piece)
            for _ in range(3):  # Time for the client to read it, so that each piece is one read.
                await asyncio.sleep(0)
        return keep_open

    return answer
