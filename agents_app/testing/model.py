"""A model that says what the test tells it to. The tool loop around it is the real one."""

import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from pydantic_ai.messages import (
    Citation,
    ModelMessage,
    ModelResponseStreamEvent,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
    WebCitationSource,
)
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel, FunctionStreamedResponse
from pydantic_core import to_jsonable_python

from agents_app.llm import providers, summaries
from agents_app.llm.output import WRAPPER
from agents_app.models import ToolCall, TurnStep
from agents_app.runtime.definitions import pydantic_agents
from agents_app.runtime.execution import context, user_code
from agents_app.runtime.process import db
from agents_app.runtime.turns.attempt import current_attempt
from agents_app.wire.messages import new_id
from agents_app.wire.text import Json, as_json, dumps


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


def tool_call(name: str, /, **arguments: Any) -> Call:
    return Call(name, as_json(arguments))


@dataclass(frozen=True)
class NativeCall:
    name: str
    arguments: Json
    result: Any


def native_call(name: str, result: Any, /, **arguments: Any) -> NativeCall:
    """A call that the provider runs itself, such as "web_search", and what comes of it."""
    return NativeCall(name, as_json(arguments), as_json(result))


def citation(url: str, title: str | None = None) -> Citation:
    """A page that the response's text cites."""
    return Citation([WebCitationSource(url, title=title)])


Item = str | Call | NativeCall | Citation


@dataclass(frozen=True)
class Output:
    value: Any


def typed_output(value: Any) -> Output:
    """An answer for an `output_type`. A dict or a Pydantic model needs no wrapping."""
    return Output(to_jsonable_python(value, by_alias=True))


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """What the model was asked."""

    instructions: str
    texts: list[str]
    """What the user and the assistant have said, oldest first."""
    tools: list[str]
    native_tools: list[str]
    """The kinds of the provider's own tools, such as "web_search"."""
    tool_results: list[Any]
    messages: list[ModelMessage] = field(repr=False)
    """All of it, as Pydantic AI has it."""


Response = Item | list[Item] | Output | BaseModel | Json | Exception | Callable[[Prompt], Any]

SUMMARY = "A summary of the earlier messages."


class Script:
    def __init__(self, responses: tuple[Response, ...], summary: Response, strict: bool) -> None:
        self.prompts: list[Prompt] = []
        self.summary_prompts: list[Prompt] = []
        self._left = [*map(_checked, responses)]
        self._summary = _checked(summary)
        self._strict = strict
        self._unknown_tools: list[str] = []
        self._given: dict[object, list[Item]] = {}
        self._answered: Counter[object] = Counter()

    async def respond(self, messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        prompt, stored_text = _prompt(messages, info), ""
        if prompt.instructions == summaries.INSTRUCTIONS:
            self.summary_prompts.append(prompt)
            items = await _items(self._summary, prompt, info)
        else:
            self.prompts.append(prompt)
            items, stored_text = await self._next(prompt, info)
        text = "".join(item for item in items if isinstance(item, str))
        calls = [item for item in items if isinstance(item, Call)]
        native_calls = [item for item in items if isinstance(item, NativeCall)]
        self._check_tools(calls, [tool.name for tool in (*info.function_tools, *info.output_tools)])
        self._check_tools(native_calls, prompt.native_tools)
        is_resumed = bool(stored_text) and text.startswith(stored_text)
        for native in () if is_resumed else native_calls:  # They come before the text.
            call_id = new_id()
            yield {f"call-{call_id}": NativeToolCallPart(native.name, native.arguments, call_id)}
            yield {f"result-{call_id}": NativeToolReturnPart(native.name, native.result, call_id)}
        for word in re.findall(r"\S+\s*|\s+", text.removeprefix(stored_text)) or ([] if calls else [""]):
            yield word
        for cited in (item for item in items if isinstance(item, Citation)):
            yield cited
        for index, call in enumerate(calls):
            yield {index: DeltaToolCall(call.name, dumps(call.arguments))}

    def check(self) -> None:
        if self._unknown_tools:  # Again, since a turn or a tool may have caught it.
            raise AssertionError(self._unknown_tools[0])
        if self._strict and self._left:
            raise AssertionError(f"The scripted model has responses that were not used: {self._left}.")

    async def _next(self, prompt: Prompt, info: AgentInfo) -> tuple[list[Item], str]:
        """A request that a crash cut off gets the same response again, less the text that has been stored."""
        run, stored_text = context.current_run(), ""
        place: object = object()
        if run and run.kind == "turn" and run.lease:
            attempt = current_attempt()
            called = await db.read(ToolCall.objects.filter(submission=run.lease.pk).count)
            place = run.lease.pk, called, attempt.rejected_outputs
            stored_text = _last_text(attempt.reply.message)
            if pydantic_agents.declared(run.agent) is not None:  # It starts a response afresh.
                recorded = await db.read(TurnStep.objects.filter(submission=run.lease.pk).count)
                place, stored_text = (run.lease.pk, recorded), ""
        elif run and run.key:  # An `ask()` in a tool or a callback. A retry after a failure is a new request.
            place = run.key, run.fiber and run.fiber.failures
        in_attempt = place, run and run.lease and run.lease.token
        if (step := (place, self._answered[in_attempt])) not in self._given:
            if not self._left:
                raise AssertionError(f"The scripted model has no response left for {prompt}.")
            self._given[step], stored_text = await _items(self._left.pop(0), prompt, info), ""
        self._answered[in_attempt] += 1
        return self._given[step], stored_text

    def _check_tools(self, calls: list[Call] | list[NativeCall], offered: list[str]) -> None:
        for call in calls if self._strict else ():
            if call.name not in offered:
                self._unknown_tools.append(f"The script calls {call.name!r}, but the tools are {offered}.")
                raise AssertionError(self._unknown_tools[-1])


def _checked(response: Any) -> Any:
    if isinstance(response, BaseModel | dict):
        return typed_output(response)
    items = response if isinstance(response, list) else [response]
    is_function = callable(response) and not isinstance(response, type)
    if is_function or isinstance(response, Output | Exception) or all(isinstance(i, Item) for i in items):
        return response
    raise TypeError(
        "A response is a string, a tool_call(), a native_call(), a citation(), a list of those, "
        f"a typed_output(), a function or an exception's instance, not {response!r}."
    )


async def _items(response: Any, prompt: Prompt, info: AgentInfo) -> list[Item]:
    while callable(response):
        response = _checked(await user_code.call(response, prompt))
    if isinstance(response, Exception):
        raise response
    if isinstance(response, Output):
        return [_as_asked(response.value, info)]
    return response if isinstance(response, list) else [response]


def _as_asked(value: Any, info: AgentInfo) -> str | Call:
    for tool in info.output_tools[:1]:
        key = tool.outer_typed_dict_key
        return Call(tool.name, {key: value} if key else value)
    wanted = info.model_request_parameters.output_object
    wraps = wanted and list(wanted.json_schema.get("properties", ())) == [WRAPPER]
    return dumps({WRAPPER: value} if wraps and not (isinstance(value, dict) and WRAPPER in value) else value)


class _Stream(FunctionStreamedResponse):
    def _map_item(self, item: Any) -> Iterator[ModelResponseStreamEvent]:
        if isinstance(item, Citation):  # Pydantic AI's own cannot stream one.
            return self._parts_manager.handle_text_delta(
                vendor_part_id="content", content="", citations=[item]
            )
        return super()._map_item(item)


class _Model(FunctionModel):
    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[StreamedResponse]:
        async with super().request_stream(*args, **kwargs) as plain:
            assert isinstance(plain, FunctionStreamedResponse)
            stream = _Stream(plain.model_request_parameters, plain.model_name, plain._iter)
            stream.finish_reason = "stop"  # As a provider's would be.
            yield stream


@contextmanager
def scripted_model(
    *responses: Response, summary: Response = SUMMARY, strict: bool = False
) -> Iterator[Script]:
    """Within the block, every agent's requests get these responses, in order.

    Requests for a summary of a history get `summary` instead. With `strict`, a response that is not used or
    that calls a tool which is not offered fails the test.
    """
    script = Script(responses, summary, strict)
    providers.test_models.append(_Model(stream_function=script.respond, model_name="scripted"))
    try:
        yield script
        script.check()
    finally:
        providers.test_models.pop()


def _prompt(messages: list[ModelMessage], info: AgentInfo) -> Prompt:
    parts = [part for message in messages for part in message.parts]
    contents = [part.content for part in parts if isinstance(part, UserPromptPart | TextPart)]
    pieces = [piece for content in contents for piece in ([content] if isinstance(content, str) else content)]
    return Prompt(
        instructions=info.instructions or "",
        texts=[piece for piece in pieces if isinstance(piece, str)],
        tools=[tool.name for tool in info.function_tools],
        native_tools=[tool.kind for tool in info.model_request_parameters.native_tools],
        tool_results=[part.content for part in parts if isinstance(part, ToolReturnPart)],
        messages=messages,
    )


def _last_text(message: Json) -> str:
    return next((part["text"] for part in reversed(message["parts"]) if part["type"] == "text"), "")
