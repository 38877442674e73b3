"""OpenAI's Chat Completions API, with the `reasoning` field that Ollama adds."""

from tests.llm.standins.api import NAME, Api, check_data_url, check_text, pieces, require
from tests.llm.standins.script import Call, Cut, Filtered, OutOfTokens, Refusal, Text, Thought


class Chat(Api):
    def check(self, body):
        require(body["messages"], "messages must not be empty")
        deferred_write, seen = set(), set()
        for message in body["messages"]:
            if message["role"] == "tool":
                require(
                    message["tool_call_id"] in deferred_write, "a result must answer a call just before it"
                )
                deferred_write.remove(message["tool_call_id"])
            else:
                require(not deferred_write, "each call must be followed by its result")
            for call in message.get("tool_calls", []):
                require(0 < len(call["id"]) <= 40, "a call's id must have 1 to 40 characters")
                require(call["id"] not in seen, "call ids must be unique")
                require(NAME.fullmatch(call["function"]["name"]), "a tool's name must match the pattern")
                deferred_write.add(call["id"])
                seen.add(call["id"])
            if not (message.get("tool_calls") and message.get("content") is None):
                self._check_content(message.get("content"))
        require(not deferred_write, "each call must be followed by its result")
        require(body["messages"][-1]["role"] != "assistant", "the last message must not be the assistant's")

    def _check_content(self, content):
        for part in content if content and isinstance(content, list) else [{"type": "text", "text": content}]:
            if part["type"] == "text":
                check_text(part["text"])
            else:
                check_data_url(part["file"]["file_data"] if "file" in part else part["image_url"]["url"])

    def events(self, parts):
        head = {"id": self.new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 1, "model": "m"}

        def chunk(finish_reason=None, **delta):
            return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        yield chunk(role="assistant", content="")
        reason = "stop"
        for index, part in enumerate(parts):
            match part:
                case Cut():
                    yield part
                case Text():
                    yield from pieces(part.text, part, lambda piece: chunk(content=piece))
                    if part.source:
                        cited = {"url": part.source, "title": "Source", "start_index": 0, "end_index": 1}
                        yield chunk(annotations=[{"type": "url_citation", "url_citation": cited}])
                case Refusal():
                    yield chunk(refusal=part.text)
                case Thought():
                    yield from pieces(part.text, part, lambda piece: chunk(reasoning=piece))
                case Call():
                    reason = "tool_calls"
                    yield from self._call(part, index, chunk)
                case OutOfTokens():
                    reason = "length"
                case Filtered():
                    reason = "content_filter"
        yield chunk(reason)
        yield {
            **head,
            "choices": [],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
        yield "[DONE]"

    def _call(self, part, index, chunk):
        def delta(function, **fields):
            return chunk(tool_calls=[{"index": index, "function": function, **fields}])

        yield delta({"name": part.name, "arguments": ""}, type="function", id=part.id or self.new_id("call"))
        yield from pieces(part.arguments, part, lambda piece: delta({"arguments": piece}))
