"""A conversation's `state`: one JSON value that its clients mirror."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from agents_app.conf import conf
from agents_app.models import Conversation
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import user_code
from agents_app.wire.text import json_copy


def read(agent: AgentLike) -> Any:
    stored = Conversation.objects.at(agent._address).values_list("state", flat=True).first()
    return stored["value"] if stored else deepcopy(agent.initial_state)


def update(agent: AgentLike, change: Callable[[Any], Any]) -> tuple[Any, int]:
    """Returns the new state and the version that it was stored at."""
    with change_conversation(agent) as conversation:
        changed = user_code.call_blocking(change, read(agent))
        value = json_copy(changed, "The state", max_bytes=conf().MAX_MESSAGE_BYTES)
        user_code.call_blocking(agent.validate_state, deepcopy(value))
        Conversation.objects.filter(pk=conversation.pk).update(state={"value": value})
        return value, conversation.bump_version("state")
