"""A reply as server-sent events, in the format of the AI SDK's UI message stream."""

import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing

from django.core.exceptions import PermissionDenied
from django.utils import translation
from django.utils.translation import gettext, gettext_noop

from agents_app.conf import conf
from agents_app.live.following import Follower
from agents_app.models import Process, Status, Submission
from agents_app.runtime.process import db, event_loop
from agents_app.wire import addresses
from agents_app.wire.replay import chunks_of
from agents_app.wire.text import dumps

KEEP_ALIVE_SECONDS = 10
KEEP_ALIVE = ":\n\n"
CUT_OFF = gettext_noop("You may no longer read this reply.")
RUNNER_GONE = gettext_noop(
    "No runner is alive. Your message is stored, and will be answered when one starts."
)
CONTINUATION_START = dumps({"type": "start"})


async def events(
    follower: Follower | None,
    still_allowed: Callable[[], None],
    addressed: Callable[[str], str],
    *,
    resuming: bool,
) -> AsyncGenerator[str, None]:
    if follower:
        checked = time.monotonic()
        try:
            async with aclosing(follower.batches(at_least_every=KEEP_ALIVE_SECONDS)) as batches:
                async for bodies in batches:
                    if time.monotonic() > checked + conf().REAUTHORIZE_SECONDS:
                        await db.run_auth(still_allowed)
                        checked = time.monotonic()
                    if bodies[:1] == [CONTINUATION_START]:
                        bodies[:1] = await db.read(_opening, follower.submission, resuming)
                    if any(map(addresses.has_reference, bodies)):
                        bodies = [
                            *map(addressed, await db.read(_with_addresses, follower.submission, bodies))
                        ]
                    yield "".join(f"data: {body}\n\n" for body in bodies) or KEEP_ALIVE
        except (PermissionDenied, Submission.DoesNotExist):
            yield _error(CUT_OFF)  # Or the client would take what it has for the whole reply.
            return
        if error := follower.submission.public_error:
            yield _error(error)
        elif follower.submission.status == Status.ABORTED:
            yield 'data: {"type":"abort"}\n\n'
    yield "data: [DONE]\n\n"


def for_wsgi(stream: AsyncGenerator[str, None]) -> Iterator[str]:
    """Django would collect an async stream whole, and with no runner would hold the worker for ever."""
    language = translation.get_language()

    async def step() -> str | None:
        with translation.override(language):
            return await anext(stream, None)

    async def close() -> None:
        await stream.aclose()

    try:
        while (event := event_loop.run(step())) is not None:
            if event == KEEP_ALIVE and not event_loop.run(db.read(Process.objects.has_runner)):
                yield _error(RUNNER_GONE)
                return
            yield event
    finally:
        event_loop.run(close())


def _with_addresses(submission: Submission, bodies: list[str]) -> list[str]:
    reply_id = Submission.objects.values_list("reply_id", flat=True).get(pk=submission.pk)
    return [addresses.in_chunk(body, reply_id) if addresses.has_reference(body) else body for body in bodies]


def _error(text: str) -> str:
    return f"data: {dumps({'type': 'error', 'errorText': gettext(text)})}\n\n"


def _opening(submission: Submission, resuming: bool) -> list[str]:
    """How a continuation starts, for a client that gets no snapshots."""
    base = Submission.objects.values_list("base", flat=True).get(pk=submission.pk)
    chunks = chunks_of(base)
    if resuming:  # `useChat` builds a resumed message from nothing.
        return [dumps(chunk) for chunk in chunks]
    return [CONTINUATION_START, *(dumps(chunk) for chunk in chunks if chunk["type"] == "tool-output-denied")]
