"""Every use of the Chat SDK's private names. If one is gone, it warns.

Reading a missing name then raises, because guessing could accept an unsigned webhook or lose a message.
"""

import asyncio
import re
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from hashlib import sha256
from types import SimpleNamespace
from typing import Any

_MESSAGE_HANDLERS = (
    "_mention_handlers",
    "_direct_message_handlers",
    "_message_patterns",
    "_subscribed_message_handlers",
)
_CREDENTIAL = re.compile("token|secret|key|password")


def digest_of_credentials(adapters: object) -> str:
    """No adapter exposes its credentials, but each keeps them in attributes that are named for them."""
    found = [
        (type(adapter).__name__, name, value)
        for adapter in (adapters if isinstance(adapters, list | tuple) else [])
        for name, value in getattr(adapter, "__dict__", {}).items()
        if isinstance(value, str | bytes) and _CREDENTIAL.search(name)
    ]
    return sha256(repr(found).encode()).hexdigest()


def has_message_handlers(chat: object) -> bool:
    return any(_get(chat, name) for name in _MESSAGE_HANDLERS)


def handles_command(chat: object, command: str) -> bool:
    handlers = _get(chat, "_slash_command_handlers")
    return any(command in handler.commands or not handler.commands for handler in handlers)


def detect_mention(chat: object, adapter: object, message: object) -> bool:
    return bool(_get(chat, "_set_mention_flags")(adapter, message))


def divert_handler_tasks(chat: object, keep: Callable[[asyncio.Task[Any]], None]) -> None:
    """Give each handler's task to `keep`, instead of to the request's `wait_until`."""
    _replace(chat, "_hand_to_wait_until", lambda task, options, *, propagate=False: keep(task))


def telegram_uses_signed_webhooks(adapter: object) -> bool:
    return bool(_get(adapter, "_mode") == "webhook" and _get(adapter, "_secret_token"))


def slack_is_single_workspace(adapter: object) -> bool:
    return bool(_get(adapter, "_is_single_workspace"))


def slack_request_context(adapter: object) -> ContextVar[Any]:
    """Holds the workspace, and its token, that the adapter's calls use."""
    variable: ContextVar[Any] = _get(adapter, "_request_context")
    return variable


async def slack_resolve_token(adapter: object, installation_id: str, is_enterprise_install: bool) -> Any:
    return await _get(adapter, "_resolve_token_for_team")(installation_id, is_enterprise_install)


async def slack_parse_message(adapter: object, event: object, thread_id: str) -> Any:
    """Unlike the public `parse_message`, it looks up the names of the people who are mentioned."""
    return await _get(adapter, "_parse_slack_message")(event, thread_id)


def slack_skip_link_previews(adapter: object) -> None:
    async def unchanged(links: Any, *where: Any) -> Any:
        return links

    _replace(adapter, "_enrich_links", unchanged)


def slack_read_text_with(adapter: object, read: Callable[[str], str]) -> None:
    """Have `read` convert a message's text. The adapter still converts its tables and quotes."""
    assemble = _get(adapter, "_assemble_content")

    def assemble_with_text(text: str, *tables_and_quotes: Any) -> tuple[Any, str]:
        formatted, rest = assemble("", *tables_and_quotes)
        return formatted, "\n\n".join(filter(None, [read(text), rest]))

    _replace(adapter, "_assemble_content", assemble_with_text)


def slack_wrap_installation_lookups(adapter: Any, decorate: Callable[[Any], Any]) -> None:
    adapter.get_installation = decorate(adapter.get_installation)
    if provider := _get(adapter, "_installation_provider"):
        wrapped = SimpleNamespace(get_installation=decorate(provider.get_installation))
        _replace(adapter, "_installation_provider", wrapped)


def _get(owner: object, name: str) -> Any:
    _warn_if_missing(owner, name)
    return getattr(owner, name)


def _replace(owner: object, name: str, value: object) -> None:
    _warn_if_missing(owner, name)
    setattr(owner, name, value)


def _warn_if_missing(owner: object, name: str) -> None:
    if not hasattr(owner, name):
        text = f"This version of chat-sdk has no {type(owner).__name__}.{name}, which MessengerAgent needs."
        warnings.warn(text, RuntimeWarning, stacklevel=1)
