"""Tool calls for a model too small to write them: it picks from a few that a grammar allows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import Any

from pydantic_ai.tools import ToolDefinition

from project.local_model.engine import Chat, Engine

TASK = (
    "Classify each message. Answer with refund(number), look_up_order(number), brewing_guide(tea) or reply."
)
EXAMPLES = {
    "Hello!": "reply",
    "Where is order 2041?": "look_up_order(2041)",
    "I want my money back for order 3377.": "refund(3377)",
    "How long should I steep oolong?": "brewing_guide(oolong)",
    "Do you sell assam?": "reply",
    "Order 5120 arrived damaged. Please refund it.": "refund(5120)",
    "Has 4518 shipped yet?": "look_up_order(4518)",
    "Thanks, that is all.": "reply",
    "What did I buy?": "reply",
    "What was in order 6203?": "look_up_order(6203)",
}


Call = tuple[str, dict[str, Any]]


async def choose(engine: Engine, text: str, tools: Sequence[ToolDefinition]) -> Call | None:
    """None if the model would reply."""
    if not (calls := dict(_possible_calls(text, tools))):
        return None
    chat: Chat = [{"role": "system", "content": TASK}]
    for message, answer in EXAMPLES.items():
        chat += [{"role": "user", "content": message}, {"role": "assistant", "content": answer}]
    chat.append({"role": "user", "content": text})
    async with aclosing(engine.generate(chat, pattern="|".join(["reply", *map(re.escape, calls)]))) as pieces:
        return calls.get("".join([piece async for piece in pieces]))


def _possible_calls(text: str, tools: Sequence[ToolDefinition]) -> Iterator[tuple[str, Call]]:
    """Of each tool that takes one whole number or one of some words, with each that `text` mentions."""
    numbers = [int(number) for number in re.findall(r"\b[0-9]{1,9}\b", text)]
    for tool in tools:
        if len(parameters := tool.parameters_json_schema.get("properties", {})) == 1:
            [(name, schema)] = parameters.items()
            words = [word for word in schema.get("enum", ()) if word in text.lower()]
            for value in numbers if schema.get("type") == "integer" else words:
                yield f"{tool.name}({value})", (tool.name, {name: value})
