from typing import Any, Self

from django.http import HttpRequest

from agents_app import access
from agents_app.agent.handle import Handle
from agents_app.async_variants import async_variant, blocking


class Identifying(Handle):
    """Who a client is, when that is not a user with a session."""

    allow_visitors: bool = False

    @classmethod
    def authenticate(cls, request: HttpRequest) -> Any:
        """The user of one of the site's own bearer tokens, or None. It may be `def` or `async def`."""

    def get_client_tenant(self, request: HttpRequest) -> Any:
        """The tenant whose conversations a client creates and lists. It may be `def` or `async def`."""

    @classmethod
    @blocking
    def for_request(cls, request: HttpRequest) -> Self:
        """The latest conversation of the request's user or visitor, or one for them to start."""
        return cls(access.own_name(cls, request))  # type: ignore[call-arg]

    @classmethod
    async def afor_request(cls, request: HttpRequest) -> Self:
        return await async_variant(cls.for_request)(request)
