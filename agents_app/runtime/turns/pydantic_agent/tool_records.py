"""A tool call's outcome as JSON, with the events that it emitted and the messages that it enqueued."""

from typing import Any, cast

from pydantic_ai.durable_exec import JSON_CODEC, CallToolResult

from agents_app.wire.text import Json


def dump(outcome: CallToolResult) -> Any:
    return JSON_CODEC.dump(CallToolResult, outcome)


def load(record: Json) -> CallToolResult:
    return cast(CallToolResult, JSON_CODEC.load(CallToolResult, record))


def is_deferral(record: Json) -> bool:
    return record["kind"] in ("approval_required", "call_deferred")


def is_failure(record: Json) -> bool:
    return record["kind"] in ("model_retry", "tool_failed", "validation_error")
