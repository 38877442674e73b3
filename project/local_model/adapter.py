"""The local engine as a Pydantic AI model."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing

from pydantic_ai.messages import ModelMessage, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from project.local_model import prompt, tool_choice, typed_answer
from project.local_model.engine import Engine


def as_model(engine: Engine) -> FunctionModel:
    async def reply(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
        chat = prompt.to_chat(info.instructions or "", messages)
        if wanted := info.model_request_parameters.output_object:
            yield await typed_answer.choose(engine, chat, wanted)
            return
        asked = isinstance(messages[-1].parts[-1], UserPromptPart)  # Not a tool's result: one call a turn.
        if asked and (call := await tool_choice.choose(engine, chat[-1]["content"], info.function_tools)):
            name, arguments = call
            yield {0: DeltaToolCall(name=name, json_args=json.dumps(arguments))}
            return
        yield ""  # Pydantic AI refuses a stream with nothing in it, and the model may say nothing.
        async with aclosing(engine.generate(chat)) as pieces:
            async for piece in pieces:
                yield piece

    return FunctionModel(stream_function=reply, model_name=engine.name)
