"""The spans of tool calls, and of requests that are made outside a turn."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opentelemetry import context

from agents_app.conf import conf
from agents_app.telemetry import spans
from agents_app.wire.text import dumps


@contextmanager
def tool(agent: str, call: Any) -> Iterator[None]:
    """`call` is a `ToolCall`, which holds its outcome by the end of the block."""
    if not (tracer := spans.tracer()):
        yield
        return
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.agent.name": agent,
        "gen_ai.tool.name": call.tool,
        "gen_ai.tool.call.id": call.call_id,
        "gen_ai.tool.type": "function",
    }
    with spans.running(span := tracer.start_span(f"execute_tool {call.tool}", attributes=attributes)):
        yield
        if conf().TRACE_CONTENT:
            span.set_attribute("gen_ai.tool.call.arguments", dumps(call.arguments))
            span.set_attribute("gen_ai.tool.call.result", dumps(call.output))


def ask(agent: str) -> AbstractContextManager[None]:
    """Call it in the caller's context. It may then be entered in any other."""
    return _ask(agent, context.get_current())


@contextmanager
def _ask(agent: str, parent: context.Context) -> Iterator[None]:
    if not (tracer := spans.tracer()):
        yield
        return
    with spans.running(tracer.start_span(f"ask {agent}", parent, attributes={"gen_ai.agent.name": agent})):
        yield
