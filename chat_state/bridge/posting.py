"""One attempt to post a reply, from wherever the last attempt got to."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from functools import lru_cache

from chat_sdk import PostableMarkdown
from chat_sdk.shared.errors import AdapterRateLimitError

from agents_app.exceptions import GiveUp
from chat_state.bridge import pages, platforms, threads
from chat_state.bridge.bot import Bot
from chat_state.bridge.platforms.base import Platform, Refusal
from chat_state.bridge.replies import Text

logger = logging.getLogger(__name__)

SHORTEST_LIMIT = 200
MAX_WAIT_SECONDS = 60  # The total wait for rate limits, after which the attempt fails and frees its slot.
READ_GAP = 0.1


@dataclass
class Progress:
    """The delivery's snapshot."""

    limit: int
    posted: int = 0
    """How much of the text is in finished messages."""
    draft: str | None = None
    """The id of the message that is still growing."""


async def deliver(conversation: Bot, reply: Text) -> None:
    await reply.grow()
    if reply.text or not reply.is_whole:
        await threads.on_platform(conversation, lambda *where: _Poster(conversation, reply, *where).run())


class _Poster:
    def __init__(self, conversation: Bot, reply: Text, platform: Platform, thread_id: str) -> None:
        self._fiber = conversation.fiber
        self._reply, self._platform, self._thread_id = reply, platform, thread_id
        self._progress = Progress(**(self._fiber.snapshot or {"limit": platform.limit}))
        self._interval = platform.edit_interval(thread_id)
        self._length = lru_cache(8)(platform.length)  # It parses the page, on the event loop.
        self._may_stream = self._fiber.snapshot is None  # A stream cannot be taken up again. A draft can.
        self._shown = ""
        self._refused: pages.Page | None = None
        self._next_write = 0.0
        self._seconds_left: float = MAX_WAIT_SECONDS

    async def run(self) -> None:
        await self._save()
        while self._interval is None and not self._reply.is_whole:
            await self._wait_for_text()
        while not (self._reply.is_whole and self._progress.posted >= len(self._reply.text)):
            page = self._page()
            has_new_text = page.markdown.strip() and page.markdown != self._shown and page != self._refused
            if has_new_text and self._may_stream and not self._reply.is_whole:
                await self._stream()
            elif has_new_text:
                await self._write(page)
            elif page.end is not None:
                await self._finish_page(page.end)
            else:
                await self._wait_for_text()

    async def _wait_for_text(self) -> None:
        await asyncio.sleep(max(self._next_write - time.monotonic(), READ_GAP))
        await self._reply.grow()

    def _page(self) -> pages.Page:
        return pages.page_at(
            self._reply.text,
            self._progress.posted,
            is_whole=self._reply.is_whole,
            limit=self._progress.limit,
            length=self._length,
        )

    async def _stream(self) -> None:
        async def pieces() -> AsyncIterator[str]:
            sent = 0
            while (page := self._page()).end is None:
                # What is sent cannot be taken back, so stop short of wherever the page may be cut.
                if piece := page.markdown[sent : int(self._progress.limit * pages.SETTLED)]:
                    sent += len(piece)
                    yield piece
                await self._wait_for_text()
            yield page.markdown[sent:]

        try:
            self._may_stream = await self._platform.stream(self._thread_id, pieces(), self._reply.recipient)
        except Exception as error:
            logger.warning(
                "The stream to %s broke, so its message is posted anew: %r", self._thread_id, error
            )
            self._may_stream = False
        if self._may_stream and (end := self._page().end) is not None:
            await self._finish_page(end)

    async def _write(self, page: pages.Page) -> None:
        """Post or edit the current message. It may also just prepare for another try."""
        await asyncio.sleep(self._next_write - time.monotonic())
        adapter, draft = self._platform.adapter, self._progress.draft
        content, pause = PostableMarkdown(page.markdown), self._interval or 0
        try:
            async with platforms.calling():
                if draft is None:
                    self._progress.draft = (await adapter.post_message(self._thread_id, content)).id
                else:
                    await adapter.edit_message(self._thread_id, draft, content)
            self._shown = page.markdown
        except AdapterRateLimitError as error:
            pause = max(error.retry_after or 1, pause)
            if (left := self._seconds_left - pause) < 0:
                raise
            self._seconds_left = left
        except Exception as error:
            self._recover(error, page)
        self._next_write = time.monotonic() + pause
        await self._save()

    def _recover(self, error: Exception, page: pages.Page) -> None:
        refusal, progress, markdown = self._platform.refusal(error), self._progress, page.markdown
        if refusal is None:
            raise error
        if refusal is Refusal.UNCHANGED:
            self._shown = markdown
        elif refusal is Refusal.TOO_LONG and len(markdown) > SHORTEST_LIMIT:
            progress.limit = len(markdown) // 2
        elif page.end is None:  # Half-written Markdown, such as a bare code fence, may do once it has grown.
            self._refused = page
        elif progress.draft is not None:  # Someone has deleted it, say.
            progress.draft, self._shown = None, ""
        else:
            raise GiveUp(f"The platform refused the reply. {type(error).__name__}: {error}") from error

    async def _finish_page(self, end: int) -> None:
        self._progress.posted, self._progress.draft, self._shown = end, None, ""
        await self._save()

    async def _save(self) -> None:
        await self._fiber.astash(asdict(self._progress))
