"""A client's chat request. Its transcript is untrusted, and never replaces the stored history."""

import re
from collections.abc import Container
from dataclasses import dataclass

from agents_app.exceptions import InvalidInput
from agents_app.wire.files import read_data_url
from agents_app.wire.messages import as_messages, is_internal, role_of
from agents_app.wire.staff import unmarked
from agents_app.wire.text import Json, identifier, json_copy

MAX_NEW_MESSAGES = 100
MAX_MESSAGE_VALUES = 100_000
MAX_CLIENT_TOOLS = 128
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # What OpenAI's and Anthropic's APIs both accept.


def portable_name(name: str) -> str:
    """MCP allows names of tools that providers refuse, and models make names up."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    request_id: str
    tail: list[Json]
    """The user messages at the end of the transcript, unchecked: most may be known already."""
    before_tail: str | None
    """The id of the message before those."""
    last: Json | None
    regenerate: bool
    body: Json
    """The app's own keys, and `clientTools`."""
    max_bytes: int
    language: str = ""

    @classmethod
    def parse(cls, request_id: object, body: Json, *, max_bytes: int, language: str = "") -> "ChatRequest":
        messages = body.get("messages")
        if not isinstance(messages, list):
            raise InvalidInput("A chat request needs a list of messages.")
        if body.get("trigger") not in (None, "submit-message", "regenerate-message"):
            raise InvalidInput("A chat request's trigger must be 'submit-message' or 'regenerate-message'.")
        tail: list[Json] = []
        before_tail = None
        for message in reversed(messages[-MAX_NEW_MESSAGES - 1 :]):
            if not isinstance(message, dict):
                raise InvalidInput("Each message of a chat request must be an object.")
            identifier(message.get("id"), "A message's id")
            if role_of(message) != "user":
                before_tail = message["id"]
                break
            tail.insert(0, message)
        own = {key: value for key, value in body.items() if key not in ("messages", "trigger")}
        _check_client_tools(own.get("clientTools") or [])
        return cls(
            request_id=identifier(request_id, "A chat request's id"),
            tail=tail,
            before_tail=before_tail,
            last=messages[-1] if messages else None,
            regenerate=body.get("trigger") == "regenerate-message",
            body=json_copy(own, "A chat request's body", max_bytes=max_bytes, max_values=MAX_MESSAGE_VALUES),
            max_bytes=max_bytes,
            language=language,
        )

    def unseen(self, known_ids: Container[str]) -> list[Json]:
        """The user messages that follow the last known one, unchecked."""
        count = next(
            (i for i, message in enumerate(reversed(self.tail)) if message["id"] in known_ids), len(self.tail)
        )
        return self.tail[len(self.tail) - count :]


def typed_messages(value: object, *, max_bytes: int, references: Container[str] = ()) -> list[Json]:
    """Checked copies of messages that a client may author. The server put in the `references`."""
    if isinstance(value, list) and len(value) > MAX_NEW_MESSAGES:
        raise InvalidInput(f"A request may bring at most {MAX_NEW_MESSAGES} new messages.")
    messages = as_messages(value, max_bytes=max_bytes, max_values=MAX_MESSAGE_VALUES)
    for message in messages:
        if message["role"] != "user" or is_internal(message):
            raise InvalidInput("A client can only send ordinary user messages.")
        for part in message["parts"]:
            if part["type"] == "file":
                if part["url"] not in references:
                    read_data_url(part["url"])
            elif part["type"] != "text" and not part["type"].startswith("data-"):
                raise InvalidInput(f"A user message cannot hold a {part['type'][:80]!r} part.")
        if not any(part["type"] != "text" or part["text"].strip() for part in message["parts"]):
            raise InvalidInput("The message is empty.")
    return list(map(unmarked, messages))


def _check_client_tools(tools: object) -> None:
    if not isinstance(tools, list) or len(tools) > MAX_CLIENT_TOOLS:
        raise InvalidInput(f"clientTools must be a list of at most {MAX_CLIENT_TOOLS} tools.")
    for tool in tools:
        name = tool.get("name") if isinstance(tool, dict) else None
        if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
            raise InvalidInput("A client tool needs a name of up to 64 letters, digits, '_' or '-'.")
        if not isinstance(tool.get("description") or "", str):
            raise InvalidInput(f"The description of the client tool {name!r} must be a string.")
        if not isinstance(tool.get("parameters") or {}, dict):
            raise InvalidInput(f"The parameters of the client tool {name!r} must be a JSON schema.")
