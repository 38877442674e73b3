"""A browser tab that keeps its own transcript, reconnects, and sends again what was not acknowledged."""

import json
import threading
import time
from contextlib import suppress

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from agents_app.models.submission import SAFE_ERROR
from tests.chaos.cluster import LEASE, TIMEOUT
from tests.chaos.script import tokens_in
from tests.live.visitors import chat_frame, fresh, message


class Tab:
    def __init__(self, cluster, conversation):
        self.cluster, self.conversation = cluster, conversation
        self.transcript = []
        self.tokens = set()
        """Every token that it was ever shown."""
        self.gaps = []
        self.connections = 0
        self.streams = {}
        """The chunks of each reply that it is showing as unfinished."""
        self._socket = None
        self._unacknowledged = None
        self._acknowledged = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._stay_connected, daemon=True)
        self._thread.start()

    def send(self, script):
        """Returns the request's id, once the server has shown the message back or is streaming its reply."""
        typed = message(str(script))
        frame = chat_frame(typed)
        self._acknowledged.clear()
        self._unacknowledged = typed["id"]
        deadline, is_streaming = time.monotonic() + TIMEOUT, False
        while not (self._send_frame(frame) and (is_streaming or self._acknowledged.wait(1))):
            # A lone sender gets no transcript unless it repeats its request, and then only at the end.
            is_streaming = frame["id"] in self.streams
            assert time.monotonic() < deadline, f"{script} was never acknowledged."
            time.sleep(0.1)
        return frame["id"]

    def stop(self, request_id):
        self._send_frame({"type": "cf_agent_chat_request_cancel", "id": request_id})

    def reload(self):
        if socket := self._socket:
            socket.close()

    def close(self):
        self._closing = True
        self.reload()
        self._thread.join()

    def _send_frame(self, frame):
        with suppress(OSError, WebSocketException):
            if socket := self._socket:
                socket.send(json.dumps(frame))
                return True
        return False

    def _stay_connected(self):
        while not self._closing:
            address = f"ws://127.0.0.1:{self.cluster.next_port()}/agents/chaos/{self.conversation}"
            options = {"proxy": None, "ping_interval": None, "compression": None, "max_size": None}
            with (
                suppress(OSError, WebSocketException),
                connect(address, open_timeout=LEASE, close_timeout=0.1, **options) as socket,
            ):
                self._socket, self.streams = socket, {}
                self.connections += 1
                self._send_frame({"type": "cf_agent_stream_resume_request", "probeId": fresh()})
                while not self._closing:
                    self._on_frame(socket.recv())
            self._socket = None
            time.sleep(0.05)

    def _on_frame(self, text):
        self.tokens.update(tokens_in(text))
        frame = json.loads(text)
        match frame["type"].removeprefix("cf_agent_"):
            case "chat_messages":
                self.transcript = frame["messages"]
                if any(shown["id"] == self._unacknowledged for shown in self.transcript):
                    self._acknowledged.set()
            case "stream_resuming":
                self.streams[frame["id"]] = []
                self._send_frame({"type": "cf_agent_stream_resume_ack", "id": frame["id"]})
            case "use_chat_response" if frame["done"]:
                self._ended(frame, self.streams.pop(frame["id"], []))
            case "use_chat_response" if frame["body"]:
                chunks = self.streams.setdefault(frame["id"], [])
                if frame["seq"] != len(chunks):
                    self.gaps.append(f"chunk {frame['seq']} of {frame['id']} came after {len(chunks)} others")
                chunks.append(json.loads(frame["body"]))

    def _ended(self, frame, chunks):
        if frame.get("replay") or frame["body"] not in ("", SAFE_ERROR):  # A late ack's answer, or a refusal.
            return
        text = "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")
        outcome = {"status": frame.get("outcome", "completed"), "text": text if chunks else None}
        self.cluster.journal.write("told", by="client", request_id=frame["id"], **outcome)
