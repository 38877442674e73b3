"""The frames that the server sends, in the protocol of Cloudflare's Agents client."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext

from agents_app.live.reading import Stream
from agents_app.models import Status
from agents_app.models.submission import SAFE_ERROR
from agents_app.runtime.conversations.client_history import Entry
from agents_app.wire import addresses
from agents_app.wire.text import dumps

PREFIX = "cf_agent_"

# Without it, regenerating the first reply that a client has would ask for the first of the whole history.
_OLDER = dumps(
    {
        "id": "earlier-messages-not-shown",
        "role": "system",
        "parts": [{"type": "text", "text": "Earlier messages are not shown."}],
    }
)


def frame(kind: str, **fields: Any) -> str:
    """Fields that are None or False are left out, as the client expects of optional ones."""
    present = {key: value for key, value in fields.items() if value is not None and value is not False}
    return dumps({"type": PREFIX + kind, **present})


def state(value: Any) -> str:
    return dumps({"type": f"{PREFIX}state", "state": value})


def recovering(request_id: str, is_recovering: bool) -> str:
    return dumps({"type": f"{PREFIX}chat_recovering", "recovering": is_recovering, "id": request_id})


def snapshot(messages: list[str], **flags: Any) -> str:
    """`messages` are JSON already, and may be megabytes long."""
    return f'{frame("chat_messages", **flags)[:-1]},"messages":[{",".join(messages)}]}}'


def transcript(entries: list[Entry], older: bool) -> list[str]:
    """For a client that takes what it gets for the whole history."""
    return [*([_OLDER] if older else []), *(entry.json for entry in entries)]


def updated(message: str) -> str:
    return f'{{"type":"{PREFIX}message_updated","message":{message}}}'


def chunk(stream: Stream, seq: int, addressed: Callable[[str], str], *, replay: bool = False) -> str:
    if addresses.needs_addresses(body := stream.bodies[seq]):
        body = addressed(addresses.in_chunk(body, stream.reply_id))
    head = _chunk_head(stream.request_id, stream.continuation, replay)
    return f'{head},"body":{dumps(body)},"seq":{seq},"done":false}}'


@lru_cache(1024)
def _chunk_head(request_id: str, continuation: bool, replay: bool) -> str:
    return frame("use_chat_response", id=request_id, continuation=continuation, replay=replay)[:-1]


def replay_complete(stream: Stream) -> str:
    return _response(
        stream.request_id, "", False, continuation=stream.continuation, replay=True, replayComplete=True
    )


def done(request_id: str, status: str, *, error: str = SAFE_ERROR, **fields: Any) -> str:
    failed = status == Status.ERROR
    outcome = None if status == Status.COMPLETED else str(status)
    return _response(
        request_id, gettext(error) if failed else "", True, error=failed, outcome=outcome, **fields
    )


def rpc(call_id: str, **fields: Any) -> str:
    return dumps({"type": "rpc", "id": call_id, "success": "error" not in fields, **fields})


def _response(request_id: str, body: str, is_done: bool, **fields: Any) -> str:
    return f'{frame("use_chat_response", id=request_id, body=body, **fields)[:-1]},"done":{dumps(is_done)}}}'
