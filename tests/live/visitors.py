"""Clients that speak the protocol frame by frame, so that they can also speak it wrongly."""

import json
import re
import socket
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from agents_app.wire.messages import text_of
from tests.support.deployment import session_cookie

TIMEOUT = 60  # Only ends a test that has already failed.
CSRF_SECRET = "c" * 32
RESPONSE = "cf_agent_use_chat_response"


def fresh():
    return str(uuid4())


def message(text, role="user", **fields):
    return {"id": fresh(), "role": role, "parts": [{"type": "text", "text": text}], **fields}


def texts(messages):
    return [text_of(message) for message in messages]


def roles(messages):
    return "".join(message["role"][0] for message in messages)


def tokens(text):
    """The numbers of the scripted model's tokens."""
    return [int(number) for number in re.findall(r"t(\d+)@\d+ ", text)]


def chat_frame(*messages, trigger="submit-message"):
    body = json.dumps({"messages": messages, "trigger": trigger})
    return {"type": "cf_agent_use_chat_request", "id": fresh(), "init": {"method": "POST", "body": body}}


class Gate:
    """Holds the scripted model's reply at a chosen token, so that no test depends on its pace."""

    def __init__(self, mock_llm):
        self.name = fresh()
        self.host = urlsplit(mock_llm.partition("@")[2]).netloc

    def prompt(self, *, tokens=6, hold=3):
        return f"tokens={tokens} hold={hold} gate={self.name}"

    def open(self):
        connection = HTTPConnection(self.host)
        connection.request("POST", f"/gates/{self.name}")
        connection.getresponse().read()
        connection.close()


class Response(NamedTuple):
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Visitor:
    def __init__(self, web, agent, user, token):
        self.web, self.token = web, token
        self.path = f"/agents/{agent.slug}/{agent.name}"
        self.session = user and session_cookie(user)
        self.headers = {"Cookie": f"sessionid={self.session}; csrftoken={CSRF_SECRET}"} if user else {}
        self._open = []

    def begin(self, method, route, body=None, headers=None):
        """A response whose body is still to be read. A header of None is left out."""
        own = {"Authorization": f"Bearer {self.token}"} if self.token else {"X-CSRFToken": CSRF_SECRET}
        merged = {"Content-Type": "application/json", **self.headers, **own, **(headers or {})}
        connection = HTTPConnection("127.0.0.1", self.web.port, timeout=TIMEOUT)
        self._open.append(connection)
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        sent = {name: value for name, value in merged.items() if value is not None}
        connection.request(method, f"{self.path}/{route}", data, sent)
        return connection.getresponse()

    def request(self, *arguments):
        response = self.begin(*arguments)
        return Response(response.status, response.read().decode())

    def get(self, route):
        return self.request("GET", route)

    def post(self, route, body=None, headers=None):
        return self.request("POST", route, body, headers)

    def dial(self, *, origin="own", query="", **options):
        """A socket that has not been greeted yet."""
        query = f"token={self.token}" if self.token else query
        opening = connect(
            f"ws://127.0.0.1:{self.web.port}{self.path}?_pk=same&{query}",
            origin=self.web.url if origin == "own" else origin,
            additional_headers=self.headers,
            open_timeout=TIMEOUT,
            close_timeout=0.1,
            **{"max_size": None, "compression": None, "proxy": None, "ping_interval": None, **options},
        )
        self._open.append(opening.__enter__())
        return Tab(self._open[-1])

    def tab(self, **options):
        tab = self.dial(**options)
        tab.greeting = tab.expect("chat_messages", connect=True)["messages"]
        return tab

    def slow_tab(self):
        """A tab that takes next to nothing off the network until it is asked for a frame."""
        narrow = socket.socket()
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
        narrow.connect(("127.0.0.1", self.web.port))
        return self.tab(sock=narrow, max_queue=1)

    def leave(self):
        for connection in self._open:
            connection.close()


class Tab:
    def __init__(self, connection):
        self.connection = connection
        self.frames = []

    def send(self, frame):
        self.connection.send(frame if isinstance(frame, str | bytes) else json.dumps(frame))

    def tell(self, kind, **fields):
        self.send({"type": f"cf_agent_{kind}", **fields})

    def ask(self, *messages, **options):
        """Send a chat request, and return its id."""
        frame = chat_frame(*(message(m) if isinstance(m, str) else m for m in messages), **options)
        self.send(frame)
        return frame["id"]

    def turn(self, *messages, **options):
        """Send a chat request, and return its end frame."""
        return self.end_of(self.ask(*messages, **options))

    def call(self, method, *args):
        """Call a method, and return all its answers."""
        call_id = fresh()
        self.send({"type": "rpc", "id": call_id, "method": method, "args": args})
        self.until(lambda frame: frame.get("id") == call_id and frame.get("done", True))
        return [frame for frame in self.frames if frame.get("id") == call_id]

    def probe(self):
        """Its answer also shows that all earlier frames have been dealt with."""
        probe_id = fresh()
        self.tell("stream_resume_request", probeId=probe_id)
        return self.until(lambda frame: frame.get("probeId") == probe_id)

    def until(self, check):
        while True:
            self.frames.append(json.loads(self.connection.recv(TIMEOUT)))
            if check(self.frames[-1]):
                return self.frames[-1]

    def expect(self, kind, **fields):
        wanted = {"type": f"cf_agent_{kind}", **fields}
        return self.until(lambda frame: all(frame.get(key) == value for key, value in wanted.items()))

    def end_of(self, request_id=None):
        return self.expect("use_chat_response", done=True, **({"id": request_id} if request_id else {}))

    def reach(self, count):
        """Read until this many tokens have come."""
        if len(self.tokens) < count:
            self.until(lambda _: len(self.tokens) >= count)

    def closed(self):
        """Read to the end, and return the close code, or None if the connection was cut."""
        try:
            self.until(lambda _: False)
        except ConnectionClosed as closed:
            return closed.rcvd and closed.rcvd.code

    def of_type(self, kind):
        return [frame for frame in self.frames if frame["type"] == f"cf_agent_{kind}"]

    @property
    def chunks(self):
        bodies = (frame["body"] for frame in self.of_type("use_chat_response") if not frame["done"])
        return [json.loads(body) for body in bodies if body]

    @property
    def tokens(self):
        return tokens("".join(chunk["delta"] for chunk in self.chunks if chunk["type"] == "text-delta"))

    @property
    def snapshot(self):
        return self.of_type("chat_messages")[-1]["messages"]
