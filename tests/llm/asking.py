"""One step of the model layer, without a turn around it."""

from dataclasses import dataclass, field

from pydantic_ai.models import infer_model
from pydantic_ai.providers import infer_provider_class

from agents_app.llm.step import Step
from agents_app.wire.reply import Reply
from tests.llm.clerk import message
from tests.llm.standins.server import MODELS

LOOK_UP = {
    "name": "look_up",
    "description": "Find an order.",
    "parameters": {"type": "object", "properties": {"order": {"type": "string"}}},
}
HELLO = [message("user", "Hello", id="hello")]


def named(provider, url, name=None):
    return f"{provider}:{name or MODELS[provider]}@{url}{'' if provider == 'anthropic' else '/v1'}"


def built_by_site(provider, url, name=None):
    """The same model with Pydantic AI's own client, so that nothing goes around the SDK."""
    label, address = named(provider, url, name).split("@", 1)
    return infer_model(label, lambda provider: infer_provider_class(provider)(base_url=address))


@dataclass
class Answer:
    chunks: list = field(default_factory=list)
    usage: list = field(default_factory=list)
    error: Exception | None = None

    async def begin(self, provider, model, expected):
        self.usage.append(expected)

    async def end(self, used):
        self.usage.append(used)

    @property
    def message(self):
        reply = Reply("reply")
        for chunk in self.chunks:
            reply.apply(chunk)
        return reply.message

    @property
    def deltas(self):
        return [chunk["delta"] for chunk in self.chunks if "delta" in chunk]

    @property
    def text(self):
        return "".join(self.deltas)


async def ask(model, history=HELLO, settings=None, tools=(LOOK_UP,), on_chunk=lambda chunk: None):
    async def at_once(value):
        return value

    answer = Answer()
    answer.step = Step(
        model=model,
        settings=settings,
        instructions="You mind the shop.",
        tools=tools,
        meter=answer,
        sleep=at_once,
        name_call=at_once,
    )
    try:
        async for chunk in answer.step.run(history):
            answer.chunks.append(chunk)
            on_chunk(chunk)
    except Exception as error:
        answer.error = error
    return answer
