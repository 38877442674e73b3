"""What only the chat widget gets: messages a page at a time with their Markdown rendered, and their state."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from agents_app.live import call_details
from agents_app.live.markdown import MAX_LENGTH, render
from agents_app.live.reading import OpenTurn
from agents_app.runtime.conversations.client_history import Entry
from agents_app.runtime.turns.retrying import may_retry
from agents_app.wire.messages import is_tool
from agents_app.wire.text import Json, dumps

PAGE = 50
SHORT = 10_000
LEAST_COST = 100  # Of rendering a text, in characters.

# Every snapshot, for every socket, repeats the same page of replies.
_render_short = lru_cache(maxsize=1024)(render)
_render_long = lru_cache(maxsize=32)(render)


def page(entries: Sequence[Entry], viewer: Any = None) -> tuple[list[str], bool]:
    """The newest entries, and whether there are older ones.

    This runs on the event loop, so only the newest texts are rendered. The widget asks for the others.
    """
    shown, room = [], MAX_LENGTH
    for entry in reversed(entries[-PAGE:]):
        message = json.loads(entry.json)
        for part in message["parts"]:
            part.pop("html", None)
            part.pop("details", None)
            if entry.calls and is_tool(part) and (details := entry.calls.get(part["toolCallId"])):
                part["details"] = call_details.shown_to(viewer, details)
            is_markdown = message["role"] == "assistant" and part["type"] == "text"
            if is_markdown and (cost := max(len(part["text"]), LEAST_COST)) <= room:
                room -= cost
                part["html"] = (_render_short if cost <= SHORT else _render_long)(part["text"])
        outcome = entry.outcome and _outcome(entry.outcome, viewer)
        shown.append(dumps({**message, "typed": entry.typed, "outcome": outcome}))
    return shown[::-1], len(entries) > PAGE


def _outcome(outcome: Json, viewer: Any) -> Json:
    return {**outcome, "retry": may_retry(outcome, viewer)}


def turn_frame(turn: OpenTurn) -> str:
    """It lets the widget show that work is under way, and for whom, before there is any output."""
    fields = {"typed": turn.typed, "begun": turn.has_begun, "retryIn": turn.model_retry_in}
    return dumps({"type": "widget_turn", "id": turn.request_id, **fields})
