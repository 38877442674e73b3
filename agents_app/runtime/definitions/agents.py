"""Agents as the runtime sees them."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, Protocol

from django.conf import settings
from django.utils.functional import cached_property

from agents_app.exceptions import UnknownAgent
from agents_app.models.conversation import Address
from agents_app.runtime.definitions.abort import Signal
from agents_app.wire.text import Json


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What `on_chat_message` is asked to answer."""

    request_id: str
    messages: list[Json]
    """The history within `history_window`, ending with this turn's input or the reply to extend."""
    source: str
    user: Any
    """The signed-in user who sent the message, if any."""
    body: Json = field(default_factory=dict)
    """The client's own keys from its request."""
    continuation: bool
    """Whether the reply extends the last of `messages`: on request, after a tool's answer or a crash."""
    signal: Signal
    language: str = field(default_factory=lambda: settings.LANGUAGE_CODE)
    """The sender's, which is active while the turn runs. `LANGUAGE_CODE` if no client sent the message."""


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """What `on_chat_recovery` is told of an interrupted turn."""

    request_id: str
    attempt: int
    """1 for the turn's first recovery."""
    kind: Literal["retry", "continue"]
    partial_text: str


class AgentLike(Protocol):
    name: str
    model: Any
    budget: Any
    model_settings: Json | None
    history_window: int | None
    max_persisted_messages: int | None
    max_chain_depth: int
    max_steps: int
    message_concurrency: str
    debounce_seconds: float
    approval_timeout: float
    allow_client_tools: bool
    initial_state: Any

    @property
    def _address(self) -> Address: ...
    @classmethod
    def _overrides(cls, method: str) -> bool: ...

    def _turn_began(self, submission: Any) -> None: ...
    def _is_sender(self, submission: Any, user: Any) -> bool: ...
    def _approval_changed(self, call: Any) -> None: ...
    def _deliver_staff_reply(self, message_id: str, name: str, text: str) -> None: ...
    def authorize(self, user: Any, action: str) -> Any: ...
    def validate_state(self, state: Any) -> Any: ...
    def get_instructions(self, turn: Turn) -> Any: ...
    def get_model(self, turn: Turn) -> Any: ...
    def get_tools(self, turn: Turn) -> Any: ...
    def on_chat_message(self, turn: Turn) -> Any: ...
    def on_chat_recovery(self, ctx: Recovery) -> Any: ...
    def context(self) -> AbstractContextManager[Any]: ...
    def on_request(self, request: Any) -> Any: ...


classes: dict[str, Callable[[str], AgentLike]] = {}
"""By slug. Filled as `Agent` is subclassed."""


def class_for(slug: str) -> Callable[[str], AgentLike]:
    if slug not in classes:
        close = get_close_matches(slug.lower(), classes, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise UnknownAgent(f"There is no agent called {slug!r}.{hint}")
    return classes[slug]


def agent_at(address: Address) -> AgentLike:
    return class_for(address.agent)(address.name)


def is_computed(agent: AgentLike, attribute: str) -> bool:
    """Whether reading it runs the site's code, which may use the ORM and depend on the conversation."""
    return isinstance(getattr(type(agent), attribute), (property, functools.cached_property, cached_property))
