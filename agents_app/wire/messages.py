"""Messages in the AI SDK's `UIMessage` shape."""

from collections.abc import Sequence
from itertools import takewhile
from uuid import uuid4

from agents_app.exceptions import InvalidInput
from agents_app.wire.text import Json, identifier, json_copy

Messages = str | Json | Sequence[str | Json]

OUTPUT_PART = "data-agents-output"
"""The type of the last part of a reply that has a typed result."""


def new_id() -> str:
    return uuid4().hex


def user_message(text: str, *, internal: bool = False) -> Json:
    """A user message. An internal one reaches the model and the admin, and never a client."""
    message: Json = {"id": new_id(), "role": "user", "parts": [{"type": "text", "text": str(text)}]}
    if internal:
        message["metadata"] = {"internal": True}
    return message


def role_of(message: Json) -> str:
    if message.get("role") not in ("user", "assistant", "system"):
        raise InvalidInput("A message's role must be 'user', 'assistant' or 'system'.")
    return str(message["role"])


def is_internal(message: Json) -> bool:
    metadata = message.get("metadata")
    return isinstance(metadata, dict) and metadata.get("internal") is True


def is_tool(part: Json) -> bool:
    return bool(part["type"].startswith("tool-") or part["type"] == "dynamic-tool")


def tool_name(part: Json) -> str:
    return str(part.get("toolName") or part["type"].removeprefix("tool-"))


def given_by(call_id: str, part: Json) -> Json:
    """Marks a file or a source as part of a tool's result."""
    return {**part, "providerMetadata": {"agents": {"toolCallId": call_id}}}


def call_that_gave(part: Json) -> str | None:
    match part:
        case {"providerMetadata": {"agents": {"toolCallId": str(call_id)}}}:
            return call_id
    return None


def text_of(message: Json | None) -> str:
    parts = message["parts"] if message else []
    return "\n\n".join(part["text"] for part in parts if part["type"] == "text" and part["text"])


def final_text(message: Json) -> str:
    """The text of a reply's last step, after any tool call."""
    last = takewhile(lambda part: part["type"] != "step-start" and not is_tool(part), message["parts"][::-1])
    return "".join([part["text"] for part in last if part["type"] == "text"][::-1])


def output_in(message: Json | None) -> Json | None:
    """The typed result that a reply ends on, as it is stored."""
    parts = message["parts"] if message else []
    return parts[-1]["data"] if parts and parts[-1]["type"] == OUTPUT_PART else None


def as_messages(value: object, *, max_bytes: int | None = None, max_values: int | None = None) -> list[Json]:
    """Checked copies of a string, a message or a list of either, each with an id."""
    items = value if isinstance(value, list | tuple) else [value]
    messages = [_as_message(item, max_bytes, max_values) for item in items]
    seen: set[str] = set()
    for message in messages:
        if message["id"] in seen:
            raise InvalidInput(f"Two messages have the id {message['id']!r}.")
        seen.add(message["id"])
    return messages


def _as_message(value: object, max_bytes: int | None, max_values: int | None) -> Json:
    if isinstance(value, str):
        value = user_message(value)
    if not isinstance(value, dict):
        raise InvalidInput(f"A message must be a string or a dict, not {type(value).__name__}.")
    message: Json = json_copy(value, "A message", max_bytes=max_bytes, max_values=max_values)
    message["id"] = new_id() if message.get("id") is None else identifier(message["id"], "A message's id")
    role_of(message)
    if not isinstance(message.get("parts"), list):
        raise InvalidInput('A message needs a list of parts, such as [{"type": "text", "text": "Hi"}].')
    for part in message["parts"]:
        check_part(part)
    return message


def check_part(part: object) -> None:
    if not isinstance(part, dict) or not isinstance(part.get("type"), str):
        raise InvalidInput("Each part of a message must be an object with a type.")
    required = {"text": ["text"], "reasoning": ["text"], "file": ["url", "mediaType"]}
    for key in ["toolCallId", "state"] if is_tool(part) else required.get(part["type"], []):
        if not isinstance(part.get(key), str):
            raise InvalidInput(f"A {part['type'][:80]!r} part needs a string {key!r}.")


def merged(messages: Sequence[Json]) -> Json:
    """One message under the newest id: the texts joined by a blank line, then the other parts."""
    text = "\n\n".join(filter(None, map(text_of, messages)))
    others = [part for message in messages for part in message["parts"] if part["type"] != "text"]
    return {**messages[-1], "parts": [{"type": "text", "text": text}, *others] if text else others}
