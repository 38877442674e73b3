"""Kept free of Django, so that a settings file can import it."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator


class Budget(BaseModel):
    """The most that model calls may use in a calendar day or month. `cost` is in US dollars."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tokens: NonNegativeInt | None = None
    cost: Annotated[Decimal, Field(ge=0)] | None = None
    period: Literal["day", "month"] = "day"
    scope: Literal["conversation", "owner", "tenant", "visitors"] = "conversation"

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.tokens is None and self.cost is None:
            raise ValueError("A budget needs `tokens` or `cost`")
        return self
