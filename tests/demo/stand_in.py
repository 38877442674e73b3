"""An OpenAI-compatible endpoint. It makes the call that a message spells, or repeats what it was told."""

import json
import re
from http.server import BaseHTTPRequestHandler
from uuid import uuid4


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        delta, reason = {"content": f"Heard: {last['content']}"}, "stop"
        if last["role"] == "user" and (call := re.fullmatch(r"(\w+) (\d+|sencha)", last["content"])):
            arguments = {"number": int(call[2])} if call[2].isdecimal() else {"tea": call[2]}
            function = {"name": call[1], "arguments": json.dumps(arguments)}
            calls = [{"index": 0, "id": uuid4().hex, "type": "function", "function": function}]
            delta, reason = {"tool_calls": calls}, "tool_calls"
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())
