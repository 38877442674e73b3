"""The world outside the site: the journal, the model and the mail server."""

import asyncio
from contextlib import suppress
from itertools import count
from pathlib import Path

from django.conf import settings
from django.core.mail.backends.base import BaseEmailBackend
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaToolCall

from agents_app.runtime.turns.attempt import current_attempt
from agents_app.wire.reply import UNFINISHED_CALL
from tests.chaos.journal import Journal
from tests.chaos.script import Script, token, tokens_in

FOLDER = Path(settings.CHAOS_FOLDER)
PAUSE = 0.05  # Between tokens, and within tools and callbacks, so that there is work for a fault to hit.

journal = Journal(FOLDER / "journal.pipe")


def attempt():
    """Which of its turn's runners this is, from 1."""
    return current_attempt().submission.claims


async def scripted_model(messages, info):
    """Like a real model it knows only its prompt, so it repeats whatever the prompt has lost."""
    if (FOLDER / "provider-down").exists():
        journal.write("refused")
        raise ModelHTTPError(503, "scripted")
    script, written, called = _read(messages)
    if _is_refused(script):
        journal.write("limited", key=script.key)
        raise ModelHTTPError(429, "scripted", headers={"retry-after": "1"})
    wanted = [name for name in script.tools.split() if name not in called]
    for number in range(written, script.words // 2 if wanted else script.words):
        yield await _token(script, number, PAUSE)
    if wanted:
        arguments = f'{{"script": "{script}"}}'
        yield {index: DeltaToolCall(name, arguments) for index, name in enumerate(wanted)}
    elif script.then == "fail":
        raise ValueError("As scripted.")
    elif script.then == "ramble":
        for number in count(max(written, script.words)):
            yield await _token(script, number, PAUSE * 5)
    else:
        yield "."


def _is_refused(script):
    """Counted in files, since any process may make the next request."""
    for number in range(script.refusals):
        with suppress(FileExistsError):
            (FOLDER / f"refusal-{script.key}-{number}").touch(exist_ok=False)
            return True
    return False


async def _token(script, number, pause):
    await asyncio.sleep(pause)
    journal.write("token", key=script.key, number=number, attempt=attempt())
    return token(script.key, number, attempt())


def _read(messages):
    script, written, called = None, 0, set()
    for part in (part for message in messages for part in message.parts):
        if part.part_kind == "user-prompt" and (newer := Script.within(part.content)):
            script, written, called = newer, 0, set()
        elif part.part_kind == "text":
            written += len(tokens_in(part.content))
        elif part.part_kind in ("tool-return", "retry-prompt") and UNFINISHED_CALL not in str(part.content):
            called.add(part.tool_name)
    return script, written, called


class MailServer(BaseEmailBackend):
    def send_messages(self, messages):
        for message in messages:
            journal.write("mailed", text=message.body, message_id=message.message()["Message-ID"])
        return len(messages)
