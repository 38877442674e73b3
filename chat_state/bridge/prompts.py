"""What the model is shown of a burst of messages."""

import logging
from base64 import b64encode
from collections.abc import Awaitable, Callable
from mimetypes import guess_type
from typing import TypeVar

from chat_sdk import Attachment, Message

from agents_app.conf import conf
from agents_app.llm.attachments import mention
from agents_app.models import Source
from agents_app.runtime.fibers.jobs import RetryAfter
from agents_app.runtime.process import db
from agents_app.wire.messages import merged, user_message
from agents_app.wire.text import Json
from chat_state.bridge import platforms, quotes, threads
from chat_state.bridge.bot import Bot
from chat_state.bridge.entry import Entry
from chat_state.bridge.platforms.base import Platform

logger = logging.getLogger(__name__)

T = TypeVar("T")

LONGEST_BEGINNING = 20_000  # Characters.


async def build(conversation: Bot, entries: list[Entry]) -> Json:
    room, authors = conf().MAX_MESSAGE_BYTES, {}

    async def with_files(text: str, attachments: list[Attachment]) -> Json:
        nonlocal room
        message = user_message(text)
        for attachment in attachments:
            message["parts"].append(part := await _part(conversation, attachment, room))
            room -= len(part.get("url", ""))
        return message

    beginning, messages = await _beginning(conversation, entries[0]), []
    for entry in entries:
        said = entry.message
        name = authors[said.author.user_id] = quotes.name_of(said.author)
        messages.append(
            await with_files(said.text if entry.is_direct else f"{name}: {said.text}", said.attachments)
        )
    if beginning:  # Its files get the room that is left.
        messages.insert(0, await with_files(*beginning))
    speakers = [{"id": user_id, "name": name} for user_id, name in authors.items()]
    return {**merged(messages), "metadata": {"thread_id": entries[-1].thread_id, "authors": speakers}}


async def _beginning(conversation: Bot, first: Entry) -> tuple[str, list[Attachment]] | None:
    """For a bot that is called into a thread: what was said before, and the files of the first message."""

    async def read(platform: Platform, thread_id: str) -> tuple[list[Message], bool]:
        try:
            return await platform.earlier_messages(thread_id, first.message)
        except Exception as error:
            if platform.refusal(error) is None:
                raise
            logger.warning("%s may not read how its thread began: %r", conversation._address, error)
            return [], True

    if not platforms.class_for(first.thread_id).has_earlier_messages(first.thread_id, first.message.id):
        return None
    if await db.read(conversation.submissions.filter(source=Source.MESSENGER).exists):
        return None
    earlier, is_all = await _fetch(conversation, "The thread's earlier messages", read) or ([], True)
    if not earlier:
        return None
    said = "\n".join(f"{quotes.speaker(each)}: {quotes.shortened(each.text)}" for each in earlier)
    text = quotes.block("Earlier in this thread", quotes.shortened(said, LONGEST_BEGINNING))
    if not is_all or len(said) > LONGEST_BEGINNING:
        text += "\n[Some later messages are left out]"
    return text, earlier[0].attachments


async def _part(conversation: Bot, attachment: Attachment, room: int) -> Json:
    """The file, or a note that it is there: a bad attachment never costs the message."""
    media_type = attachment.mime_type or guess_type(attachment.name or "")[0] or "application/octet-stream"
    part = {"type": "file", "mediaType": media_type, "filename": attachment.name or attachment.type}
    if (attachment.size or 0) * 4 / 3 < room and (data := await _download(conversation, attachment)):
        url = f"data:{media_type.replace(',', '')};base64,{b64encode(data).decode()}"
        if len(url) <= room:
            return {**part, "url": url}
    return {"type": "text", "text": mention(part)}


async def _download(conversation: Bot, attachment: Attachment) -> bytes | None:
    async def download(platform: Platform, thread_id: str) -> bytes | None:
        fetch = platform.rehydrate(attachment).fetch_data
        return await fetch() if fetch else None

    return await _fetch(conversation, "An attachment", download)


async def _fetch(conversation: Bot, what: str, work: Callable[[Platform, str], Awaitable[T]]) -> T | None:
    """A failure fails the fiber's attempt, except for the last, which goes on without the result."""

    async def with_timeout(platform: Platform, thread_id: str) -> T:
        async with platforms.calling():
            return await work(platform, thread_id)

    try:
        return await threads.on_platform(conversation, with_timeout)
    except Exception as error:
        if conversation.fiber.attempt < conf().CALLBACK_ATTEMPTS:
            seconds = error.seconds if isinstance(error, RetryAfter) else 0
            raise RetryAfter(f"{what} could not be downloaded: {error!r}", seconds) from None
        logger.warning("%s of %s could not be downloaded: %r", what, conversation._address, error)
        return None
