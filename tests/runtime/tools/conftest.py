import json

import pytest
from pydantic_ai.messages import ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from agents_app import Agent


class Script:
    """A model that makes the calls which the last user message lists, and then reports their results.

    A message reads `name {"arg": 1}; other {}`. Each ` / ` starts a further step.
    """

    def __init__(self):
        self.requests = []
        self.model = FunctionModel(stream_function=self._stream)

    async def _stream(self, messages, info):
        self.requests.append((messages, info))
        parts = [part for message in messages for part in message.parts]
        asked = max(i for i, part in enumerate(parts) if isinstance(part, UserPromptPart))
        results = [part for part in parts[asked:] if isinstance(part, ToolReturnPart)]
        done = 0
        for step in parts[asked].content.split(" / ") if parts[asked].content.endswith("}") else []:
            calls = [call.split(" ", 1) for call in step.split("; ")]
            if done == len(results):
                yield {i: DeltaToolCall(name, arguments) for i, (name, arguments) in enumerate(calls)}
                return
            done += len(calls)
        yield " | ".join(str(part.content) for part in results) or "ok"

    @property
    def last_results(self):
        messages, _ = self.requests[-1]
        return [
            part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)
        ]

    @property
    def last_tools(self):
        return {tool.name: tool for tool in self.requests[-1][1].function_tools}


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def scripted(local, script):
    """A base class whose model is the script."""
    return type("Scripted", (Agent,), {"abstract": True, "model": script.model})


def call(name, /, **arguments):
    return f"{name} {json.dumps(arguments)}"


def tool_parts(message):
    return [part for part in message["parts"] if part["type"].startswith("tool-")]
