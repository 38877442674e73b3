"""What staff do with a hand-over. Each step checks who has the conversation under its lock."""

from collections.abc import Callable
from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin.actions import RowAction
from agents_app.exceptions import Conflict
from agents_app.models import Conversation
from agents_app.runtime.conversations import staff
from agents_app.runtime.definitions.agents import agent_at
from agents_app.runtime.turns import handover


def reply(row: Conversation, user: Any, text: str, message_id: str) -> bool:
    with handover.while_handed_over(agent := agent_at(row.address)) as conversation:
        if conversation is None:
            raise Conflict(gettext("It has been handed back to the agent, so your reply was not sent."))
        handover.refuse_if_taken(conversation, user)
        return handover.reply(agent, conversation, user, text, message_id)


def _is_anothers(conversation: Conversation, user: Any) -> bool:
    return conversation.taken_by_id not in (None, user.pk)


def _locked(step: Callable[[Conversation, Any], bool]) -> Callable[[Conversation, Any], bool]:
    def perform(row: Conversation, user: Any) -> bool:
        with handover.while_handed_over(agent_at(row.address)) as conversation:
            return conversation is not None and step(conversation, user)

    return perform


def _take(conversation: Conversation, user: Any) -> bool:
    handover.refuse_if_taken(conversation, user)
    return _take_over(conversation, user)


def _take_over(conversation: Conversation, user: Any) -> bool:
    if is_new := conversation.taken_by_id != user.pk:
        handover.assign(conversation, user)
    return bool(is_new)


def _release(conversation: Conversation, user: Any) -> bool:
    if is_own := conversation.taken_by_id == user.pk:
        handover.assign(conversation, None)
    return bool(is_own)


def _hand_over(row: Conversation, user: Any) -> bool:
    reason = gettext("%(name)s stepped in.") % {"name": staff.name_of(user)}
    return handover.hand_over(agent_at(row.address), reason) and _locked(_take)(row, user)


def _hand_back(row: Conversation, user: Any) -> bool:
    agent = agent_at(row.address)
    with handover.while_handed_over(agent) as conversation:
        if conversation:
            handover.refuse_if_taken(conversation, user)
    return handover.hand_back(agent)  # The action's transaction still holds the lock.


HAND_OVER = RowAction(
    name="hand_over",
    label=_("Step in"),
    perform=_hand_over,
    offered=lambda row, user: not row.is_handed_over,
    done=_("Handed over"),
    unchanged=_("Already handed over"),
)
TAKE = RowAction(
    name="take",
    label=_("Take"),
    perform=_locked(_take),
    offered=lambda row, user: row.taken_by_id is None,
    done=_("Taken"),
    unchanged=_("Already yours"),
)
TAKE_OVER = RowAction(
    name="take_over",
    label=_("Take over"),
    perform=_locked(_take_over),
    offered=_is_anothers,
    done=_("Taken over"),
    unchanged=_("Already yours"),
    warning=_("A colleague has taken it, and will no longer be able to reply."),
)
RELEASE = RowAction(
    name="release",
    label=_("Leave for a colleague"),
    perform=_locked(_release),
    offered=lambda row, user: row.taken_by_id == user.pk,
    done=_("Left for a colleague"),
    unchanged=_("Not yours"),
)
HAND_BACK = RowAction(
    name="hand_back",
    label=_("Hand back to the agent"),
    perform=_hand_back,
    offered=lambda row, user: row.is_handed_over and not _is_anothers(row, user),
    done=_("Handed back"),
    unchanged=_("Not handed over"),
)
