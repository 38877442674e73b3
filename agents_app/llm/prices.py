"""What a request used: as the provider says or, failing that, as its length suggests."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import genai_prices
from pydantic_ai.messages import ModelMessage, ModelResponse

from agents_app.wire.text import MAX_ID_LENGTH, Json, dumps

CHARACTERS_PER_TOKEN = 4
CHARACTERS_PER_FILE = 4000  # Providers count a file by its pixels or pages, not by its bytes.


@dataclass(frozen=True, kw_only=True)
class Used:
    provider: str
    model: str
    input_tokens: int
    output_tokens: int
    cost: Decimal | None
    estimated: bool
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


def reported(provider: str, model: str, response: ModelResponse) -> Used | None:
    usage = response.usage
    if usage.unmeasured_requests or not usage.total_tokens:
        return None
    cost = usage.cost
    with suppress(LookupError, ValueError):
        cost = response.cost().total_price if cost is None else cost
    return Used(
        provider=provider[:MAX_ID_LENGTH],
        model=model[:MAX_ID_LENGTH],
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cost=cost,
        estimated=False,
    )


def estimate(provider: str, model: str, input_tokens: int, output_tokens: int = 0) -> Used:
    tokens, cost = {"input_tokens": input_tokens, "output_tokens": output_tokens}, None
    if _is_listed(provider, model):
        with suppress(ValueError):
            price = genai_prices.calc_price(genai_prices.Usage(**tokens), model, provider_id=provider)
            cost = price.total_price
    return Used(
        provider=provider[:MAX_ID_LENGTH],
        model=model[:MAX_ID_LENGTH],
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost=cost,
        estimated=True,
    )


@lru_cache
def _is_listed(provider: str, model: str) -> bool:
    """The library remembers only the models that it finds, and searches all of its tables for the others."""
    with suppress(LookupError):
        genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider)
        return True
    return False


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def preamble_length(instructions: str, tools: Sequence[Json]) -> int:
    return len(instructions) + sum(len(dumps(tool)) for tool in tools)


def history_length(history: Iterable[Json]) -> int:
    return sum(_part_length(part) for message in history for part in message["parts"])


def prompt_length(messages: Iterable[ModelMessage]) -> int:
    """As `history_length`, for Pydantic AI's messages."""
    parts = (part for message in messages for part in message.parts)
    contents = (getattr(part, "content", None) or getattr(part, "args", None) or "" for part in parts)
    items = (item for content in contents for item in (content if isinstance(content, list) else [content]))
    return sum(CHARACTERS_PER_FILE if hasattr(item, "media_type") else len(str(item)) for item in items)


def output_length(chunk: Json) -> int:
    return len(chunk.get("delta") or chunk.get("inputTextDelta") or "")


def _part_length(part: Json) -> int:
    if part["type"] in ("text", "reasoning"):
        return len(part["text"])
    if part["type"] == "file":
        return CHARACTERS_PER_FILE
    return len(dumps([part.get("input"), part.get("output")])) if "toolCallId" in part else 0
