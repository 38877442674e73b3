"""OpenAI's Responses API."""

from tests.llm.standins.api import NAME, Api, check_data_url, check_text, pieces, require
from tests.llm.standins.script import Call, Cut, Filtered, OutOfTokens, Refusal, Text, Thought

PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}
USAGE = {
    "input_tokens": 1,
    "output_tokens": 1,
    "total_tokens": 2,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


class Responses(Api):
    def __init__(self):
        super().__init__()
        self.signatures = {}  # By the id of the reasoning item.
        self._follower = {}  # The id of the item that came after each reasoning item.

    def check(self, body):
        items = body["input"]
        require(items, "input must not be empty")
        ids = [item["id"] for item in items if item.get("id")]
        require(len(ids) == len(set(ids)), "item ids must be unique")
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind = item.get("type", "message")
            if item.get("id"):
                require(item["id"].startswith(PREFIXES[kind]), "an item's id must have its type's prefix")
                wanted = next((rs for rs, follower in self._follower.items() if follower == item["id"]), None)
                require(wanted in (None, before.get("id")), "an item lacks its required reasoning item")
            if kind == "reasoning":
                self._check_reasoning(body, item, after)
            elif kind == "message":
                self._check_content(item["content"])
        self._check_calls(items)
        require(items[-1].get("role") != "assistant", "the last message must not be the assistant's")

    def _check_reasoning(self, body, item, after):
        signature = item.get("encrypted_content")
        require(item["id"] in self.signatures, "the reasoning item was not found")
        require(signature or body.get("store") is not False, "the reasoning item was not stored")
        require(signature in (None, self.signatures[item["id"]]), "the signature is not valid")
        follows = after.get("id") and after["id"] == self._follower.get(item["id"])
        require(follows, "reasoning lacks its required following item")

    def _check_calls(self, items):
        deferred_write, seen = set(), set()
        for item in items:
            if item.get("type") == "function_call":
                require(0 < len(item["call_id"]) <= 64, "a call's id must have 1 to 64 characters")
                require(item["call_id"] not in seen, "call ids must be unique")
                require(NAME.fullmatch(item["name"]), "a tool's name must match the pattern")
                deferred_write.add(item["call_id"])
                seen.add(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in deferred_write, "a result must answer a call before it")
                deferred_write.remove(item["call_id"])
        require(not deferred_write, "each call must be followed by its result")

    def _check_content(self, content):
        for part in content if content and isinstance(content, list) else [{"text": content}]:
            if "text" in part:
                check_text(part["text"])
            else:
                check_data_url(part.get("image_url") or part["file_data"])

    def stream_error(self, failure=None):
        failure = failure or self.broken
        return {"type": "error", "code": failure.code, "message": failure.message, "param": None}

    def events(self, parts):
        response = {
            "id": self.new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": "m",
            "output": [],
        }
        yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
        ending, reasoning_id = {"status": "completed"}, None
        for part in parts:
            if isinstance(part, Cut):
                yield part
            elif isinstance(part, OutOfTokens):
                ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            elif isinstance(part, Filtered):
                ending = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
            else:
                kind, stream = {
                    Text: ("message", self._text),
                    Refusal: ("message", self._refusal),
                    Thought: ("reasoning", self._thought),
                    Call: ("function_call", self._call),
                }[type(part)]
                item = {"type": kind, "id": self.new_id(PREFIXES[kind])}
                if reasoning_id:
                    self._follower[reasoning_id] = item["id"]
                reasoning_id = item["id"] if kind == "reasoning" else None
                yield from stream(part, item)
        yield {"type": f"response.{ending['status']}", "response": {**response, **ending, "usage": USAGE}}

    def _text(self, part, item):
        yield _item("added", item, role="assistant", status="in_progress", content=[])
        yield from pieces(part.text, part, lambda piece: _event("output_text.delta", item, delta=piece))
        if part.source:
            cited = {"url": part.source, "title": "Source", "start_index": 0, "end_index": 1}
            yield _event("output_text.annotation.added", item, annotation={"type": "url_citation", **cited})
        yield _event("output_text.done", item, text=part.text)

    def _refusal(self, part, item):
        yield _item("added", item, role="assistant", status="in_progress", content=[])
        yield _event("refusal.done", item, refusal=part.text)

    def _thought(self, part, item):
        self.signatures[item["id"]] = self.new_id("signature")
        yield _item("added", item, summary=[])
        for index, paragraph in enumerate(part.text.split("\n\n")):
            yield from pieces(
                paragraph,
                part,
                lambda piece, i=index: _event(
                    "reasoning_summary_text.delta", item, summary_index=i, delta=piece
                ),
            )
        yield _item("done", item, summary=[], encrypted_content=self.signatures[item["id"]])

    def _call(self, part, item):
        call = {"name": part.name, "call_id": part.id or self.new_id("call")}
        yield _item("added", item, **call, arguments="")
        yield from pieces(
            part.arguments, part, lambda piece: _event("function_call_arguments.delta", item, delta=piece)
        )
        yield _item("done", item, **call, arguments=part.arguments)


def _item(phase, item, **fields):
    return {"type": f"response.output_item.{phase}", "output_index": 0, "item": {**item, **fields}}


def _event(kind, item, **fields):
    return {
        "type": f"response.{kind}",
        "item_id": item["id"],
        "output_index": 0,
        "content_index": 0,
        **fields,
    }
