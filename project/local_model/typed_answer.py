"""Typed results for a model too small to write JSON: it picks each field's value from those in the schema."""

import json
import re
from contextlib import aclosing

from pydantic_ai.output import OutputObjectDefinition

from project.local_model.engine import Chat, Engine


async def choose(engine: Engine, chat: Chat, wanted: OutputObjectDefinition) -> str:
    """Every field must be a `Literal` of strings."""
    answer = {}
    for name, field in wanted.json_schema["properties"].items():
        pattern = "|".join(re.escape(value).replace("\\ ", " ") for value in field["enum"])
        async with aclosing(engine.generate(chat, pattern=pattern)) as pieces:
            answer[name] = "".join([piece async for piece in pieces])
    return json.dumps(answer)
