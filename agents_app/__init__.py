"""AI agents for Django that act by themselves and never lose work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents_app.agent import Agent, get_current_agent
    from agents_app.budget import Budget
    from agents_app.keyed_model import with_key
    from agents_app.mail.message import Email
    from agents_app.models.submission import TurnResult
    from agents_app.rate import Rate
    from agents_app.runtime.definitions.abort import Signal
    from agents_app.runtime.definitions.agents import Recovery, Turn
    from agents_app.runtime.definitions.rpc import rpc
    from agents_app.runtime.definitions.tools import tool
    from agents_app.runtime.definitions.visitors import Visitor
    from agents_app.wire.messages import user_message

__all__ = [
    "Agent",
    "Budget",
    "Email",
    "Rate",
    "Recovery",
    "Signal",
    "Turn",
    "TurnResult",
    "Visitor",
    "get_current_agent",
    "rpc",
    "tool",
    "user_message",
    "with_key",
]

# Django imports this package before models can load, so the names resolve on first use.
_MODULES = {
    "Agent": "agent",
    "Budget": "budget",
    "Email": "mail.message",
    "Rate": "rate",
    "Recovery": "runtime.definitions.agents",
    "Signal": "runtime.definitions.abort",
    "Turn": "runtime.definitions.agents",
    "TurnResult": "models.submission",
    "Visitor": "runtime.definitions.visitors",
    "get_current_agent": "agent",
    "rpc": "runtime.definitions.rpc",
    "tool": "runtime.definitions.tools",
    "user_message": "wire.messages",
    "with_key": "keyed_model",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
