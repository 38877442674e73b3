"""Reads files back. A reference means something only within its own conversation, and its parent."""

import asyncio
import logging

from asgiref.sync import sync_to_async

from agents_app.exceptions import InvalidInput
from agents_app.models import StoredFile
from agents_app.models.conversation import Address
from agents_app.runtime.execution import context, threads
from agents_app.runtime.process import db
from agents_app.wire import files
from agents_app.wire.text import Json

logger = logging.getLogger(__name__)

READS_AT_ONCE = 8


def read(address: Address, url: str) -> bytes:
    """The content of a reference or a data URL. It blocks, and raises as `StoredFile.read` does."""
    return _find([address], url).read() if files.is_reference(url) else files.read_data_url(url)


def _find(addresses: list[Address], reference: str) -> StoredFile:
    for agent, name in addresses:
        for holder in ("conversation", "conversation__parent"):
            where = {f"{holder}__agent": agent, f"{holder}__name": name}
            if file := StoredFile.objects.filter(**where, reference=reference).first():
                return file
    raise FileNotFoundError(f"The conversation {addresses[0]} has no file {reference}.")


def _has(address: Address, reference: str) -> bool:
    return bool(StoredFile.objects.filter(**address.filter, reference=reference).exists())


def with_caller(address: Address) -> list[Address]:
    """An agent's code may pass its own messages on to another conversation, such as a sub-agent."""
    run = context.current_run()
    return [address, run.agent._address] if run else [address]


def with_foreign_files(address: Address, messages: list[Json]) -> list[Json]:
    """For messages from server code. The caller's and sub-agents' files are put back in, to be copied."""

    def content_of(reference: str) -> bytes | None:
        if _has(address, reference):
            return None
        try:
            return _find(with_caller(address), reference).read()
        except FileNotFoundError:
            raise InvalidInput(
                "A message names a file that was erased, or that belongs to another conversation. "
                "Give the file as a data: URL."
            ) from None

    return files.inlined(messages, {each: content_of(each) for each in files.references_in(messages)})


class Loader:
    """Reads each file at most once, for code on an event loop."""

    def __init__(self, *addresses: Address) -> None:
        self._addresses = list(addresses)
        self._contents: dict[str, bytes | None] = {}

    async def for_model(self, messages: list[Json]) -> list[Json]:
        """The messages with their files in them. One that is gone keeps its reference."""
        wanted = [each for each in files.references_in(messages) if each not in self._contents]
        for start in range(0, len(wanted), READS_AT_ONCE):
            await asyncio.gather(*map(self._load, wanted[start : start + READS_AT_ONCE]))
        return files.inlined(messages, self._contents)

    async def with_foreign_file(self, part: Json) -> Json:
        """For a part of a reply. A sub-agent's file is put back in, to be copied."""
        if not files.is_reference(url := part["url"]) or await db.read(_has, self._addresses[0], url):
            return part
        [message] = await self.for_model([{"parts": [part]}])
        return dict(message["parts"][0])

    async def read(self, reference: str) -> bytes:
        file = await db.read(_find, self._addresses, reference)
        content: bytes = await (sync_to_async(file.read)() if db.inline.get() else threads.run(file.read))
        return content

    async def _load(self, reference: str) -> None:
        try:
            self._contents[reference] = await self.read(reference)
        except FileNotFoundError as error:
            logger.warning("A file is only described to the model. %s", error)
            self._contents[reference] = None
