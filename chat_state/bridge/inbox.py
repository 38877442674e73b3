"""The inbox: a fiber for each message, in one lane of its thread's conversation."""

import asyncio
from hashlib import sha256

from django.utils import timezone

from agents_app.async_variants import async_variant
from agents_app.conf import conf
from agents_app.models import Fiber, Source, Status
from agents_app.models.fiber import FiberQuerySet, Kind
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.runtime.fibers import jobs
from agents_app.runtime.process import db
from agents_app.runtime.waiting.waits import Waiter
from agents_app.wire.text import Json
from chat_state.bridge import prompts, replies
from chat_state.bridge.bot import Bot
from chat_state.bridge.entry import Entry

LONGEST_BURST = 20


def store(bot: Bot, entry: Entry, trace_context: str | None) -> None:
    jobs.enqueue(
        bot.for_thread(entry.thread_id),
        kind=Kind.MESSAGE,
        lane=Kind.MESSAGE,
        callback="_take_messages",
        payload=entry.to_json(),
        idempotency_key=f"message:{sha256(entry.message.id.encode()).hexdigest()}",
        max_attempts=conf().CALLBACK_ATTEMPTS,
        source=Source.MESSENGER,
        trace_context=trace_context,
    )


async def take(conversation: Bot) -> None:
    """Make one turn of the running fiber's message and of those that wait behind it."""
    key = f"messenger:{conversation.fiber.fiber_id}"
    if await db.read(conversation.submissions.filter(idempotency_key=key).exists):
        return
    # Messages that arrive during a reply are answered together, after it.
    earlier = conversation.submissions.open().filter(source=Source.MESSENGER)
    await Waiter(conversation._address).until(lambda: None if earlier.exists() else True)
    rows = await _burst(conversation)
    entries = sorted((Entry.from_json(row.payload) for row in rows), key=_place_in_thread)
    prompt = await prompts.build(conversation, entries)
    await async_variant(db.retry_on_lock_timeout)(
        _submit, conversation, key, prompt, entries[-1].recipient, rows
    )


async def _burst(conversation: Bot) -> list[Fiber]:
    """The running fiber comes first, even if an older one has been resumed."""
    while True:
        rows = await db.read(lambda: list(_lane(conversation).order_by("-status", "pk")[:LONGEST_BURST]))
        quiet = (timezone.now() - max(row.created_at for row in rows)).total_seconds()
        if len(rows) == LONGEST_BURST or not 0 <= quiet < conversation.burst_seconds:
            return rows
        await asyncio.sleep(conversation.burst_seconds - quiet)


def _submit(conversation: Bot, key: str, prompt: Json, recipient: Json, rows: list[Fiber]) -> None:
    """The others leave the inbox in the commit that records their turn."""
    with change_conversation(conversation):
        conversation.submit_messages(prompt, idempotency_key=key, metadata={replies.RECIPIENT: recipient})
        for row in _lane(conversation).filter(pk__in=[row.pk for row in rows], status=Status.PENDING):
            row.finish(Status.COMPLETED)


def _lane(conversation: Bot) -> FiberQuerySet:
    return conversation.fibers.open().filter(lane=Kind.MESSAGE)


def _place_in_thread(entry: Entry) -> tuple[float, int, str]:
    """Platforms deliver messages concurrently, so sort them. Within one second, Telegram's ids count up."""
    return entry.message.metadata.date_sent.timestamp(), len(entry.message.id), entry.message.id
