"""The Chat SDK's state in Django models, and messenger bots built on it."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

if TYPE_CHECKING:
    from chat_state.adapter import create_chat_sdk_state
    from chat_state.bridge import MessengerAgent
    from chat_state.store import ShardStore

__all__ = ["MessengerAgent", "ShardStore", "create_chat_sdk_state"]

# Django imports this package before models can load, so the names resolve on first use.
_MODULES = {"MessengerAgent": "bridge", "ShardStore": "store", "create_chat_sdk_state": "adapter"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("chat_sdk") is None:
        raise ImproperlyConfigured(
            f"chat_state.{name} needs the Chat SDK: pip install 'django-durable-agents[messengers]'"
        )
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
