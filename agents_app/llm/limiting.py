"""Which rate limit a model falls under, and how a request keeps to it, through any list of models."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from functools import cached_property
from typing import Any, Protocol

from django.utils.crypto import salted_hmac
from django.views.decorators.debug import sensitive_variables
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from agents_app.conf import conf
from agents_app.llm.prices import Used
from agents_app.llm.providers import api_key_of, members
from agents_app.llm.retries import pause_for_everyone


class Limit:
    """A model's own limit if it has one, and otherwise its provider's, which need not be declared."""

    def __init__(self, model: Model) -> None:
        self._model = model = members(model)[0]
        provider, rates = model.system.lower(), conf().RATE_LIMITS
        own = f"{provider}:{model.model_name.lower()}"
        self.name = own if own in rates else provider
        rate = rates.get(self.name)
        self.requests, self.tokens = (rate.requests, rate.tokens) if rate else (None, None)

    @cached_property
    @sensitive_variables()
    def digest(self) -> str:
        parts = [self.name, self._model.base_url or "", api_key_of(self._model)]
        return salted_hmac("agents_app.rate_limit", "\n".join(parts), algorithm="sha256").hexdigest()[:32]


class Pacer(Protocol):
    def delay_for(self, limit: Limit) -> float:
        """How long a pause would hold the request up, as far as this process knows."""

    async def admit(self, limit: Limit, tokens: int) -> None:
        """Returns when the request may go."""

    async def refused(self, limit: Limit, pause: float) -> None: ...

    async def answered(self, limit: Limit, more_tokens: int) -> None: ...

    async def outwait(self, pause: float) -> bool:
        """After a refusal: whether the request has waited as it should, and goes again at no cost."""


class PacedRequest:
    """One request. Send it to `model`, after `admit`."""

    def __init__(self, pacer: Pacer | None, model: Model) -> None:
        self._pacer = pacer
        self._limit: Limit | None = None  # Of the model that is being asked.
        self._tokens = 0
        self.model = self._with_members_paced(model, pacer) if pacer else model

    async def admit(self, tokens: int) -> None:
        self._tokens = tokens
        await self.admit_to(self.model)

    async def admit_to(self, model: Model) -> None:
        if self._pacer and self._limit is None:
            limit = Limit(model)
            await self._pacer.admit(limit, self._tokens)
            self._limit = limit

    async def failed(self, error: Exception) -> None:
        limit, self._limit = self._limit, None
        if self._pacer and limit and (pause := pause_for_everyone(error)) is not None:
            await self._pacer.refused(limit, pause)

    async def answered(self, used: Used) -> None:
        if self._pacer and self._limit:
            await self._pacer.answered(self._limit, used.input_tokens + used.output_tokens - self._tokens)

    def _with_members_paced(self, model: Model, pacer: Pacer) -> Model:
        """Paused models move to the end of a list."""
        if not isinstance(model, FallbackModel):
            return model
        ordered = sorted(model.models, key=lambda member: pacer.delay_for(Limit(member)))
        paced = copy(model)
        paced.models = [_Member(self._with_members_paced(member, pacer), self) for member in ordered]
        return paced


class _Member(WrapperModel):
    """A list hides the errors of the models that it moves on from, and when it does so."""

    def __init__(self, wrapped: Model, request: PacedRequest) -> None:
        super().__init__(wrapped)
        self._paced = request

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[StreamedResponse]:
        await self._paced.admit_to(self.wrapped)
        try:
            async with self.wrapped.request_stream(*args, **kwargs) as stream:
                yield stream
        except Exception as error:
            await self._paced.failed(error)
            raise
