"""The rules for a client's send that comes from staff, or that would remove their messages."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from agents_app.exceptions import Conflict, InvalidInput
from agents_app.models import Conversation
from agents_app.models.submission import Action
from agents_app.runtime.conversations import history, staff
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.turns import handover
from agents_app.wire.messages import text_of
from agents_app.wire.staff import marked
from agents_app.wire.text import Json


def refuse_cutting(conversation: Conversation, plan: Json) -> None:
    """An edit or a regenerate deletes the messages that follow."""
    if conversation.is_handed_over:
        raise Conflict(_("Messages cannot be changed while a person is answering."))
    target = history.by_id(conversation, [plan["target"]]).get(plan["target"])
    if target is None and plan["target"]:
        return  # The turn will be skipped.
    from_pk = target.pk + (plan["action"] == Action.REGENERATE) if target else 0
    if staff.has_written(conversation, from_pk=from_pk):
        raise Conflict(_("That would remove a message from staff. Send a new message instead."))


def take(agent: AgentLike, conversation: Conversation, messages: list[Json], user: Any) -> list[Json]:
    """Returns what staff say to the agent. During a hand-over they answer the customer instead."""
    if not conversation.is_handed_over:
        return [marked(message, staff.as_author(user)) for message in messages]
    for message in messages:
        handover.refuse_if_taken(conversation, user)
        if any(part["type"] != "text" for part in message["parts"]):
            raise InvalidInput(_("A reply to the customer can only hold text."))
        handover.reply(agent, conversation, user, text_of(message), message["id"])
    return []
