"""People who are not signed in, and the names of the conversations that they may create."""

import inspect
import re
from typing import Any
from uuid import UUID, uuid4

from django.contrib.auth.models import AnonymousUser
from django.utils.crypto import salted_hmac

from agents_app.models import Source

# Not a bare UUID, since a site may name a conversation after a user's or an order's.
PREFIX = "visitor-"
_NAME = re.compile(PREFIX + r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Visitor(AnonymousUser):
    """An anonymous user who is known by their session."""

    def __init__(self, key: str, network: str = "") -> None:
        self.key = key
        self.network = network

    def __str__(self) -> str:
        return "Visitor"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Visitor) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)


def are_allowed(agent: Any) -> bool:
    """For an agent or its class. An older agent may have something else called `allow_visitors`."""
    return inspect.getattr_static(agent, "allow_visitors", False) is True


def source_of(user: Any) -> Source:
    """The source of the work that this client starts."""
    return Source.VISITOR if isinstance(user, Visitor) else Source.CLIENT


def is_reserved(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def new_name() -> str:
    return f"{PREFIX}{uuid4()}"


def first_name(slug: str, user: Any, tenant: str) -> str:
    """The same in each of this person's tabs, although nothing is stored, and nobody else can work it out."""
    who = user.key if isinstance(user, Visitor) else f"user {user.pk}"
    digest = salted_hmac("agents_app.first_name", f"{slug}/{who}/{tenant}", algorithm="sha256").digest()
    return f"{PREFIX}{UUID(bytes=digest[:16], version=4)}"
