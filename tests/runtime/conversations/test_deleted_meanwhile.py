"""A conversation that is deleted while a client's write is being authorized stays deleted."""

import pytest

from agents_app import Agent
from agents_app.models import Conversation
from tests.live.visitors import message
from tests.support.runner import on_runner_loop
from tests.support.sockets import greeted


@pytest.mark.parametrize(
    "frame",
    [{"type": "cf_agent_state", "state": 1}, {"type": "cf_agent_chat_messages", "messages": [message("Hi")]}],
    ids=["state", "messages"],
)
def test_the_write_fails_and_the_socket_is_closed(local, frame):
    class Doomed(Agent):
        def authorize(self, user, action):
            if action != "read":
                Conversation.objects.all()._raw_delete("default")
            return True

    async def write():
        async with greeted("/agents/doomed/c") as socket:
            await socket.send(frame)
            await socket.close_code()

    Doomed.create("c")
    on_runner_loop(write)
    assert not Conversation.objects.exists()
