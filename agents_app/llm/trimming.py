"""Trims a history that a provider refused, so that one bad message does not end a conversation."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from agents_app.llm import failures
from agents_app.llm.attachments import mention
from agents_app.llm.prices import history_length
from agents_app.llm.prompt import LEFT_OUT
from agents_app.wire.messages import call_that_gave, is_tool, tool_name
from agents_app.wire.text import Json, dumps

CUT_OFF = "\n[This was too long for you, and is cut off here.]"
SHORTEST_CUT = 1000  # Characters.


def lighter_history(
    error: Exception, history: Sequence[Json], *, has_tools: bool, pinned: Collection[str] = ()
) -> list[Json] | None:
    """The next history to try, if the history may be at fault.

    The newest user message always stays whole. System messages stay, and so do those whose ids are `pinned`.
    """
    history = list(history)
    tries = (each for cause in failures.causes(error) for each in _tries(cause, history, has_tools, pinned))
    return next((lighter for lighter in tries if lighter != history), None)


def with_calls_as_text(message: Json) -> Json:
    if not any(map(is_tool, message["parts"])):
        return message
    parts = _without_reasoning(message)["parts"]
    return {**message, "parts": [_call_as_text(part) if is_tool(part) else part for part in parts]}


def _tries(
    error: Exception, history: list[Json], has_tools: bool, pinned: Collection[str]
) -> Iterator[list[Json]]:
    """Yields trimmed histories to try, starting with the one that loses least."""
    users = [i for i, m in enumerate(history) if m["role"] == "user" and m["id"] not in pinned] or [0]
    past, present = history[: users[-1]], history[users[-1] :]
    if failures.is_overflow(error):
        yield from _shorter(history, users, pinned)
    elif failures.is_flagged(error):
        yield _without_unanswered(history, users)
        yield _from(history, users[-1], pinned)
    elif failures.is_rejection(error):
        if not has_tools:
            yield [*map(with_calls_as_text, history)]
        yield [*map(_without_reasoning, past), *present]
        yield [*map(_without_files, past), *present]
        yield [*map(_without_reasoning, history)]
        yield [_without_files(message) if message["role"] == "assistant" else message for message in history]
        yield _without_unanswered(history, users)


def _shorter(history: list[Json], users: list[int], pinned: Collection[str]) -> Iterator[list[Json]]:
    """A message that is much of the whole is cut, so that it does not cost the short ones around it."""
    lengths = [
        [_cuttable_length(part, is_past=i < users[-1]) for part in message["parts"]]
        if message["role"] != "system"
        else []
        for i, message in enumerate(history)
    ]
    heaviest = max(lengths, key=sum, default=[])
    limit = max(max(heaviest, default=0) // 2, SHORTEST_CUT)
    cut = [
        {**message, "parts": [_cut(*pair, limit) for pair in zip(message["parts"], own, strict=True)]}
        if own
        else message
        for message, own in zip(history, lengths, strict=True)
    ]
    if 4 * sum(heaviest) > history_length(history):
        yield cut
    if len(users) > 1:
        yield _from(history, users[len(users) // 2], pinned)
    yield cut


def _cuttable_length(part: Json, *, is_past: bool) -> int:
    if is_tool(part):
        return 0 if part.get("providerExecuted") else len(_result(part))
    field = {"text": "text", "file": "url"}.get(part["type"])
    return len(part[field]) if field and (is_past or call_that_gave(part)) else 0


def _cut(part: Json, length: int, limit: int) -> Json:
    if length <= limit + len(CUT_OFF):
        return part
    if part["type"] == "file":
        return _text(mention(part))
    if part["type"] == "text":
        return {**part, "text": part["text"][:limit] + CUT_OFF}
    return {**part, _result_field(part): _result(part)[:limit] + CUT_OFF}


def _result_field(call: Json) -> str:
    return "errorText" if call["state"] == "output-error" else "output"


def _result(call: Json) -> str:
    result = call.get(_result_field(call), "")
    return result if isinstance(result, str) else dumps(result)


def _call_as_text(call: Json) -> Json:
    made = f"{tool_name(call)}({dumps(call.get('input'))})"
    return _text(f"[You called {made}. {call['state']}: {_result(call)}]")


def _from(history: list[Json], start: int, pinned: Collection[str]) -> list[Json]:
    return [m for i, m in enumerate(history) if i >= start or m["role"] == "system" or m["id"] in pinned]


def _without_unanswered(history: list[Json], users: list[int]) -> list[Json]:
    """A message that is refused gets no reply, so the next that follows it is a user's."""
    lighter = list(history)
    for index, following in pairwise(users):
        if not any(message["role"] == "assistant" for message in history[index:following]):
            lighter[index] = {**history[index], "parts": [_text(LEFT_OUT)]}
    return lighter


def _without_files(message: Json) -> Json:
    return {**message, "parts": [_text(mention(p)) if p["type"] == "file" else p for p in message["parts"]]}


def _without_reasoning(message: Json) -> Json:
    """Signatures and item ids lapse, as with a change of account. The ids refer to the reasoning."""
    parts = [
        {key: value for key, value in part.items() if key not in ("providerMetadata", "callProviderMetadata")}
        for part in message["parts"]
        if part["type"] != "reasoning"
    ]
    return {**message, "parts": parts}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
