"""A platform's message, as it waits in the inbox."""

from dataclasses import dataclass
from typing import Self

from chat_sdk import Message

from agents_app.wire.text import Json, as_json


@dataclass
class Entry:
    thread_id: str
    is_direct: bool
    recipient: Json
    message: Message

    def to_json(self) -> Json:
        # A sender can nest the syntax tree deeper than JSON may be, and the raw event may hold tokens.
        message = {**self.message.to_json(), "formatted": None, "raw": None, "replyTo": None}
        return {**vars(self), "message": as_json(message)}

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return cls(**{**stored, "message": Message.from_json(stored["message"])})
