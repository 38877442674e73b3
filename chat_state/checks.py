"""System checks. They must load on a site that has no Chat SDK."""

import math
import sys
from importlib.metadata import version
from typing import Any

from django.core import checks

from agents_app.checks import TAG
from agents_app.runtime.definitions import agents

OLDEST_SDK = (0, 4, 41)


@checks.register(TAG)
def check_sdk_version(**kwargs: Any) -> list[checks.CheckMessage]:
    if not (bots := _bots()):
        return []
    installed = version("chat-sdk")
    if tuple(int(part) for part in installed.split(".")[:3] if part.isdecimal()) >= OLDEST_SDK:
        return []
    return [
        checks.Error(
            f"A MessengerAgent needs chat-sdk {'.'.join(map(str, OLDEST_SDK))} or later, not {installed}.",
            hint="That release needs Python 3.12 or later.",
            obj=bot,
            id="chat_state.E001",
        )
        for bot in bots
    ]


@checks.register(TAG)
def check_attributes(**kwargs: Any) -> list[checks.CheckMessage]:
    return [
        checks.Error(
            f"burst_seconds must be a number, 0 or more, not {bot.burst_seconds!r}.",
            obj=bot,
            id="chat_state.E002",
        )
        for bot in _bots()
        if not (isinstance(bot.burst_seconds, int | float) and 0 <= bot.burst_seconds < math.inf)
    ]


def _bots() -> list[Any]:
    if (bridge := sys.modules.get("chat_state.bridge.agent")) is None:
        return []
    classes = agents.classes.values()
    return [each for each in classes if isinstance(each, type) and issubclass(each, bridge.MessengerAgent)]
