"""Kept free of Django, so that a settings file can import it."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

_Count = Annotated[int, Field(strict=True, gt=0)]
_NAME = re.compile(r"([\w./-]+)(?:\s*:\s*([^\s@]+(?:@(?!https?:)\S+)?))?")


class Rate(BaseModel):
    """The most that a provider allows an API key in a minute. `tokens` are input and output together."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    requests: _Count | None = None
    tokens: _Count | None = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.requests is None and self.tokens is None:
            raise ValueError("A rate needs `requests` or `tokens`")
        return self


def _by_plain_name(rates: Any) -> Any:
    if not isinstance(rates, dict):
        return rates
    named = {}
    for key, rate in rates.items():
        if not (isinstance(key, str) and (found := _NAME.fullmatch(key.strip().lower()))):
            raise ValueError(f"{key!r} is not 'provider' or 'provider:model', without an address")
        provider = found[1].removesuffix("-chat").removesuffix("-responses")  # Two APIs with one limit.
        if (name := ":".join(filter(None, [provider, found[2]]))) in named:
            raise ValueError(f"{name!r} has two limits")
        named[name] = rate
    return named


Rates = Annotated[dict[str, Rate], BeforeValidator(_by_plain_name)]
