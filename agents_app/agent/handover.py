"""The part of `Agent` that lets people take a conversation over."""

from functools import partial
from typing import Any

from django.utils.functional import Promise

from agents_app.agent.handle import Handle, newer_property
from agents_app.async_variants import async_variant, blocking
from agents_app.models import Conversation
from agents_app.runtime.process import db
from agents_app.runtime.turns import handover


class HandingOver(Handle):
    @blocking
    def hand_over(self, reason: str = "") -> bool:
        """Stop the agent from starting replies, in the current transaction. False if that was so already."""
        return handover.hand_over(self._agent, _resolved(reason))

    @newer_property
    @blocking
    def handed_over(self) -> bool:
        return _is_handed_over(self)

    @blocking
    def reply_as(self, user: Any, text: str, *, idempotency_key: str | None = None) -> bool:
        """Answer the customer under this user's name, by the way that they wrote. False for a known key."""
        return db.retry_on_lock_timeout(
            handover.reply_as, self._agent, user, _resolved(text), idempotency_key
        )

    @blocking
    def hand_back(self) -> bool:
        """Let the agent answer again, starting with what nobody has answered. False if it already could."""
        return handover.hand_back(self._agent)

    async def ahanded_over(self) -> bool:
        return await async_variant(partial(_is_handed_over, self))()

    ahand_over = async_variant(hand_over)
    areply_as = async_variant(reply_as)
    ahand_back = async_variant(hand_back)


def _is_handed_over(agent: Handle) -> bool:
    return Conversation.objects.at(agent._address).handed_over().exists()


def _resolved(text: str) -> str:
    return str(text) if isinstance(text, Promise) else text
