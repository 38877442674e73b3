"""History to prompt. Whatever was stored, the result is a request that providers accept."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import groupby
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from pydantic_ai.ui.vercel_ai.request_types import UIMessage

from agents_app.llm import attachments, staff
from agents_app.wire.messages import call_that_gave, is_tool, text_of, tool_name
from agents_app.wire.reply import UNFINISHED_CALL
from agents_app.wire.requests import portable_name
from agents_app.wire.text import Json, dumps, plain

logger = logging.getLogger(__name__)

GO_ON = "Continue your last reply from exactly where it stopped. Do not repeat any of it."
NOTHING_SAID = "[The user has not written anything here.]"
STILL_WAITING = "This call is still waiting for an answer, and has no result yet."
ANSWER_NOW = "[You have not answered yet. Write your reply now.]"
LEFT_OUT = "[A message is left out here, because the provider refused it.]"

FLAG: Json = {"type": "data-agents-flagged", "data": {}}
"""The last part of a reply that was filtered or refused. Sent again, the exchange would be refused again."""

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def convert(history: Iterable[Json], call_ids: set[str]) -> list[ModelMessage]:
    """`call_ids` has those of the earlier messages, and gains those of these."""
    messages: list[ModelMessage] = []
    for message in map(staff.attributed, history):
        if is_flagged(message):
            _leave_out(messages, message)
        elif message["role"] == "assistant":
            messages += _assistant(message, call_ids)
        elif message["role"] == "system":
            if text := plain(text_of(message)).strip():
                _add(messages, ModelRequest([SystemPromptPart(text)]))
        elif content := list(_user_content(message)):
            only_text = content[0] if len(content) == 1 and isinstance(content[0], str) else None
            _add(messages, _user(only_text or content))
    return messages


def is_flagged(message: Json) -> bool:
    return bool(message["role"] == "assistant" and message["parts"][-1:] == [FLAG])


def to_prompt(messages: Iterable[ModelMessage], *, ends_on_reply: bool, insist: bool) -> list[ModelMessage]:
    """The converted messages, which it leaves as they are, with a user's at the start and at the end."""
    prompt: list[ModelMessage] = []
    opened = False
    for message in messages:
        if not opened and isinstance(message, ModelResponse):
            if _last_speaker(prompt) is None:
                _add(prompt, _user(NOTHING_SAID))  # A greeting, say. Some providers want a user first.
            opened = True
        _add(prompt, message)
    if insist:
        _add(prompt, _user(ANSWER_NOW))
    elif not isinstance(last := _last_speaker(prompt), ModelRequest):
        _add(prompt, _user(GO_ON if last and ends_on_reply else NOTHING_SAID))
    return prompt


def scrubbed(value: object) -> Any:
    """The JSON value without lone surrogates, which no request can carry."""
    return json.loads(plain(json.dumps(value, ensure_ascii=False)))


def _add(prompt: list[ModelMessage], message: ModelMessage) -> None:
    """Merge adjacent requests: only the first request's system messages count as the system prompt."""
    if prompt and isinstance(prompt[-1], ModelRequest) and isinstance(message, ModelRequest):
        prompt[-1] = replace(prompt[-1], parts=[*prompt[-1].parts, *message.parts])
    else:
        prompt.append(message)


def _leave_out(messages: list[ModelMessage], reply: Json) -> None:
    """Replace a refused exchange with notes. They name the tools that ran, so that none is called again."""
    if messages and isinstance(asked := messages[-1], ModelRequest):
        messages[-1] = replace(asked, parts=[p for p in asked.parts if not isinstance(p, UserPromptPart)])
    _add(messages, _user(LEFT_OUT))
    ran = [tool_name(p) for p in reply["parts"] if is_tool(p) and p["state"] == "output-available"]
    note = f"[No answer was given. These tools ran: {', '.join(ran)}]" if ran else "[No answer was given.]"
    messages.append(ModelResponse([TextPart(plain(note))]))


def _last_speaker(prompt: list[ModelMessage]) -> ModelMessage | None:
    """System messages do not count, since some APIs move them to the front."""
    spoken = (m for m in reversed(prompt) if not all(isinstance(p, SystemPromptPart) for p in m.parts))
    return next(spoken, None)


def _user(content: str | list[UserContent]) -> ModelRequest:
    return ModelRequest([UserPromptPart(content)])


def _user_content(message: Json) -> Iterator[UserContent]:
    for part in message["parts"]:
        if part["type"] == "text" and part["text"].strip():
            yield plain(part["text"])
        elif part["type"] == "file":
            content = attachments.content_of(part)
            yield staff.without_tags(content) if isinstance(content, str) else content


def _assistant(message: Json, call_ids: set[str]) -> list[ModelMessage]:
    parts = [part for step in _steps(message, call_ids) for part in [{"type": "step-start"}, *step]]
    if len(parts) == 2 and parts[1]["type"] == "text" and not parts[1]["providerMetadata"]:
        return [ModelResponse([TextPart(parts[1]["text"])])]  # Most are, and the adapter is slow.
    try:
        ui_message = UIMessage.model_validate(scrubbed({"id": "", "role": "assistant", "parts": parts}))
        return _with_tool_files(_signed(VercelAIAdapter.load_messages([ui_message])), message)
    except ValueError:
        logger.warning("Message %r is not in the AI SDK's shape, so the model gets its text.", message["id"])
        text = plain(text_of(message))
        return [ModelResponse([TextPart(text)])] if text.strip() else []


def _with_tool_files(messages: list[ModelMessage], reply: Json) -> list[ModelMessage]:
    """Adds each file that a tool returned to its result. Pydantic AI puts it where the provider takes it."""
    files: dict[str, list[UserContent]] = {}
    for part in reply["parts"]:
        if part["type"] == "file" and (call_id := call_that_gave(part)):
            files.setdefault(call_id, []).append(attachments.content_of(part))
    for result in (part for message in messages for part in message.parts):
        if isinstance(result, ToolReturnPart) and result.tool_call_id in files:
            result.content = [result.content, *files[result.tool_call_id]]
    return messages


def _signed(messages: list[ModelMessage]) -> list[ModelMessage]:
    """The signature of OpenAI's reasoning is stored with its last paragraph, and sent from its first."""
    thoughts = [p for message in messages for p in message.parts if isinstance(p, ThinkingPart) and p.id]
    signatures = {thought.id: thought.signature for thought in thoughts if thought.signature}
    for thought in thoughts:
        thought.signature = thought.signature or signatures.get(thought.id)
    return messages


def _steps(message: Json, call_ids: set[str]) -> Iterator[list[Json]]:
    for _, group in groupby(message["parts"], lambda part: part["type"] == "step-start"):
        step = [kept for part in group if (kept := _assistant_part(part, call_ids))]
        # OpenAI refuses reasoning that nothing follows, and Anthropic a thinking block in last place.
        while step and step[-1]["type"] == "reasoning":
            step.pop()
        if step:
            yield step


def _assistant_part(part: Json, call_ids: set[str]) -> Json | None:
    """Only the fields that the adapter knows, since it refuses others."""
    if part["type"] == "reasoning" or (part["type"] == "text" and part["text"].strip()):
        # A signature covers the reasoning's exact text, NUL included.
        text = part["text"] if part["type"] == "reasoning" else plain(part["text"])
        return {"type": part["type"], "text": text, "providerMetadata": part.get("providerMetadata")}
    if not is_tool(part) or not (outcome := _outcome(part)):
        return None
    name = portable_name(tool_name(part)) or "_"
    return {
        "type": f"tool-{name}",
        "toolCallId": part["toolCallId"] if part.get("providerExecuted") else _call_id(part, call_ids),
        "input": part["input"] if isinstance(part.get("input"), dict) else {},
        "providerExecuted": part.get("providerExecuted"),
        "callProviderMetadata": part.get("callProviderMetadata"),
        **outcome,
    }


def _call_id(part: Json, taken: set[str]) -> str:
    """Imported history may hold any id. Its substitute is the same each time, which keeps prompts cached."""
    call_id: str = part["toolCallId"]
    while call_id in taken or not _PORTABLE_ID.fullmatch(call_id):
        call_id = f"call_{sha256(dumps(call_id).encode()).hexdigest()[:32]}"
    taken.add(call_id)
    return call_id


def _outcome(part: Json) -> Json | None:
    state, output = part["state"], part.get("output")
    if part.get("providerExecuted"):
        return {"state": state, "output": output} if state == "output-available" else None
    if state == "output-available":
        # As text, or the adapter would take a result that looks like a file's address for one to fetch.
        text = plain(output) if isinstance(output, str) and output.strip() else dumps(output)
        return {"state": state, "output": staff.without_tags(text)}
    if state == "output-error":
        return {"state": state, "errorText": plain(str(part.get("errorText") or "")).strip() or "It failed."}
    if state == "input-streaming":
        return {"state": "output-error", "errorText": UNFINISHED_CALL}
    if state == "output-denied":
        return {"state": state}
    return {"state": "output-available", "output": STILL_WAITING}
