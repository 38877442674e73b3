"""What a process still holds once a turn has ended."""

import asyncio
import weakref

from agents_app import Agent
from tests.support.processes import until
from tests.support.runner import texts


class Marker:
    pass


def test_a_timer_that_a_turn_set_does_not_keep_its_history(local):
    """asyncio keeps cancelled timers until a hundred have piled up, and each keeps its context."""

    class Timing(Agent):
        async def on_chat_message(self, turn):
            timers.append(timer := asyncio.get_running_loop().call_later(600, print))
            timer.cancel()
            turn.messages.append(marker := Marker())
            markers.add(marker)
            return "Done"

    timers, markers = [], weakref.WeakSet()
    Timing("c").save_messages("Hello")
    assert texts(Timing("c")) == ["Hello", "Done"]
    until(lambda: not markers, "the history to be freed")
