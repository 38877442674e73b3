"""One server on a free loopback port, which speaks all three APIs."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.llm.standins.api import Refused
from tests.llm.standins.chat import Chat
from tests.llm.standins.messages import Messages
from tests.llm.standins.responses import Responses
from tests.llm.standins.script import Cut, Failure, Pings, Text

PATHS = {
    "openai": "/v1/responses",
    "openai-chat": "/v1/chat/completions",
    "ollama": "/v1/chat/completions",
    "anthropic": "/v1/messages",
}
# Pydantic AI goes by the name to decide what to send, so these are real names.
MODELS = {
    "openai": "gpt-6.1-sol",
    "openai-chat": "gpt-4.1",
    "ollama": "qwen3:8b",
    "anthropic": "claude-sonnet-4-6",
}


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.apis = {"/v1/responses": Responses(), "/v1/chat/completions": Chat(), "/v1/messages": Messages()}
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.replies = deque()  # When they run out, the reply is "Fine."
        self.rule = lambda body: None  # Given a request's JSON text, it may reply ahead of the script.
        self.requests = []
        self.refusals = []
        self.hung_up = threading.Event()

    def model(self, provider):
        return f"{provider}:{MODELS[provider]}@{self.url}{'' if provider == 'anthropic' else '/v1'}"

    def api(self, provider):
        return self.apis[PATHS[provider]]

    def script(self, *replies):
        self.replies.extend(replies)

    @property
    def last(self):
        """The last request's JSON, for looking for text in it."""
        return json.dumps(self.requests[-1], ensure_ascii=False)

    def answer(self, api, raw):
        try:
            self.requests.append(body := json.loads(raw.decode()))
            json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
            api.check(body)
        except (Refused, ValueError) as error:
            self.refusals.append(str(error) if isinstance(error, Refused) else "the body is not valid JSON")
            return Failure(400, self.refusals[-1])
        if (ruled := self.rule(self.last)) is not None:
            return ruled
        return self.replies.popleft() if self.replies else [Text("Fine.")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        api = self.server.apis[self.path.partition("?")[0]]
        reply = self.server.answer(api, self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(ConnectionError):
            if isinstance(reply, Failure):
                body = json.dumps(api.error(reply)).encode()
                self._head(reply.status, "application/json", {"Content-Length": len(body), **reply.headers})
                self.wfile.write(body)
            else:
                self._head(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
                self._stream(api, reply)

    def _head(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, "Connection": "close", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, api, parts):
        failure = None
        match parts:
            case [Pings(seconds), *parts]:
                for _ in range(round(seconds / 0.05)):
                    self._write(api.ping)
                    time.sleep(0.05)
            case [*before, Failure() as failure]:
                parts = [*before, Cut.ERROR]
        for number, event in enumerate(api.events(parts)):
            if event is Cut.HANG:
                with suppress(ConnectionError):
                    self.rfile.read()
                self.server.hung_up.set()
            if event in (Cut.HANG, Cut.DROP):
                return
            if event is not Cut.END:
                self._send(api.stream_error(failure) if event is Cut.ERROR else event, number)
            if isinstance(event, Cut):
                break
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, event, number):
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps({**event, "sequence_number": number})
        self._write(f"{name}data: {data}\n\n".encode())

    def _write(self, frame):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))

    def log_message(self, *args):
        """Requests are recorded instead."""
