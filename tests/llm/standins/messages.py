"""Anthropic's Messages API."""

import json
import re
from itertools import groupby, takewhile

from tests.llm.standins.api import NAME, Api, check_file, check_text, pieces, require
from tests.llm.standins.script import Call, Cut, Failure, Filtered, OutOfTokens, Search, Text, Thought

ERROR_TYPES = {
    401: "authentication_error",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}


class Messages(Api):
    too_long = Failure(400, "prompt is too long: 200001 tokens > 200000 maximum")
    no_credit = Failure(400, "Your credit balance is too low to access the Anthropic API.")
    broken = Failure(529, "Overloaded")
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'

    def __init__(self):
        super().__init__()
        self.signatures = {}  # The thinking that each one signs.

    def check(self, body):
        require(body["messages"], "messages must not be empty")
        require(all(m["content"] for m in body["messages"]), "content must not be blank")
        for block in _blocks(body.get("system") or []):
            check_text(block["text"])
        # The API joins neighbouring messages of one role into a turn.
        turns = [
            (role, [block for message in group for block in _blocks(message["content"])])
            for role, group in groupby(body["messages"], lambda message: message["role"])
        ]
        require(turns[0][0] == "user", "the first message must be the user's")
        deferred_write, seen = [], []
        for role, blocks in turns:
            require(role in ("user", "assistant"), "a message's role must be user or assistant")
            results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
            leading = [b["tool_use_id"] for b in takewhile(lambda b: b["type"] == "tool_result", blocks)]
            require(set(results) <= set(deferred_write), "a result must answer a call just before it")
            require(sorted(leading) == sorted(deferred_write), "each call must be followed by its result")
            require(blocks[-1]["type"] != "thinking", "the final block must not be thinking")
            deferred_write = [block["id"] for block in blocks if block["type"] == "tool_use"]
            seen += deferred_write
            require(len(seen) == len(set(seen)), "call ids must be unique")
            for block in blocks:
                self._check_block(block)
        require(turns[-1][0] == "user", "the last message must not be the assistant's")

    def _check_block(self, block):
        match block["type"]:
            case "text":
                check_text(block["text"])
            case "thinking":
                signed = self.signatures.get(block.get("signature"))
                require(signed == block["thinking"], "the signature is not valid")
            case "tool_use":
                require(re.fullmatch("[a-zA-Z0-9_-]+", block["id"]), "a call's id must match the pattern")
                require(NAME.fullmatch(block["name"]), "a tool's name must match the pattern")
                require(isinstance(block["input"], dict), "a call's input must be an object")
            case "tool_result":
                for inner in _blocks(block["content"]):
                    self._check_block(inner)
            case "image" | "document":
                require(block["source"]["type"] == "base64", "the file could not be downloaded")
                check_file(block["source"]["media_type"], block["source"]["data"])

    def error(self, failure):
        kind = ERROR_TYPES.get(failure.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": failure.message}}

    def events(self, parts):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "model": "m"}
        yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
        reason = "end_turn"
        for index, part in enumerate(_with_results(parts)):
            if isinstance(part, Cut):
                yield part
            elif isinstance(part, OutOfTokens):
                reason = "max_tokens"
            elif isinstance(part, Filtered):
                reason = "refusal"
            else:
                reason = "tool_use" if isinstance(part, Call) else reason
                reason = "pause_turn" if isinstance(part, Search) and not part.found else reason
                block, *deltas = self._block(part)
                yield {"type": "content_block_start", "index": index, "content_block": block}
                for delta in deltas:
                    event = {"type": "content_block_delta", "index": index, "delta": delta}
                    yield delta if isinstance(delta, Cut) else event
                yield {"type": "content_block_stop", "index": index}
        details = {"type": "refusal", "category": "cyber", "explanation": "This request was declined."}
        ending = {"stop_reason": reason, "stop_details": details if reason == "refusal" else None}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}

    def _block(self, part):
        match part:
            case Text():
                yield {"type": "text", "text": ""}
                if part.source:
                    cited = {"url": part.source, "title": "Source", "cited_text": "x", "encrypted_index": "e"}
                    yield {
                        "type": "citations_delta",
                        "citation": {"type": "web_search_result_location", **cited},
                    }
                yield from pieces(part.text, part, lambda piece: {"type": "text_delta", "text": piece})
            case Thought():
                self.signatures[signature := self.new_id("signature")] = part.text
                yield {"type": "thinking", "thinking": "", "signature": ""}
                yield from pieces(
                    part.text, part, lambda piece: {"type": "thinking_delta", "thinking": piece}
                )
                yield {"type": "signature_delta", "signature": signature}
            case Search():
                yield {
                    "type": "server_tool_use",
                    "id": f"srvtoolu_{part.query}",
                    "name": "web_search",
                    "input": {},
                }
                yield {"type": "input_json_delta", "partial_json": json.dumps({"query": part.query})}
            case (Search() as search, "result"):
                page = {
                    "type": "web_search_result",
                    "url": search.found,
                    "title": "Page",
                    "encrypted_content": "e",
                }
                yield {
                    "type": "web_search_tool_result",
                    "tool_use_id": f"srvtoolu_{search.query}",
                    "content": [page],
                }
            case Call():
                yield {
                    "type": "tool_use",
                    "id": part.id or self.new_id("toolu"),
                    "name": part.name,
                    "input": {},
                }
                yield from pieces(
                    part.arguments, part, lambda piece: {"type": "input_json_delta", "partial_json": piece}
                )


def _with_results(parts):
    for part in parts:
        yield part
        if isinstance(part, Search) and part.found:
            yield part, "result"


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
