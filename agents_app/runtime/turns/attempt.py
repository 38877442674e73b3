"""One attempt at a turn: ask the agent, log what it yields, and end the turn."""

import asyncio
import logging
import weakref
from collections.abc import Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from copy import copy, deepcopy
from functools import partial
from typing import Any, TypeVar

from django.conf import settings

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput, LeaseLost, OverBudget, StorageUnavailable
from agents_app.models import Conversation, Status, Submission, ToolCall
from agents_app.models.base import from_now
from agents_app.models.leases import Lease
from agents_app.models.submission import Action
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.abort import Signal, on_abort
from agents_app.runtime.definitions.agents import Recovery, Turn
from agents_app.runtime.definitions.tools import Tool
from agents_app.runtime.execution import context, error_reports, heartbeat, site_context, user_code
from agents_app.runtime.files import keeping, reading
from agents_app.runtime.process import db, db_connections, group_commit, outages
from agents_app.runtime.process.backoff import backoff
from agents_app.runtime.tools import tool_calls
from agents_app.runtime.turns import compaction, ending, metering
from agents_app.runtime.turns.chunk_log import ChunkLog
from agents_app.runtime.turns.stall_timer import Stalled, StallTimer
from agents_app.runtime.turns.starting import Claim
from agents_app.telemetry import spans, work
from agents_app.wire.composer import Aborted, Composer
from agents_app.wire.files import url_of
from agents_app.wire.messages import text_of
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json, dumps

logger = logging.getLogger(__name__)

T = TypeVar("T")

NOTICEABLE_WAIT = 3  # Seconds.

# Weak, since an attempt has the whole history, and every timer keeps its context long after it is cancelled.
_current: ContextVar[weakref.ref["Attempt"]] = ContextVar("attempt")

REJECTED_OUTPUT = {"type": "data-agents-retry", "data": {}, "transient": True}
"""Logged for each answer that did not fit the `output_type`, so that later attempts can count them."""
_REJECTED_BODY = dumps(REJECTED_OUTPUT)


class _Declined(Exception):
    pass


class Attempt:
    def __init__(self, claim: Claim) -> None:
        self.agent = claim.agent
        self.submission = submission = claim.submission
        self.lease: Lease = submission.lease
        self.reply = Reply(submission.reply_id, submission.base).replay(claim.bodies)
        self.log = ChunkLog(claim.agent._address, submission, claim.bodies)
        self.resumed = bool(claim.bodies)
        self.steps_taken = max(claim.bodies.count('{"type":"start-step"}') - 1, 0)
        self.rejected_outputs = claim.bodies.count(_REJECTED_BODY)
        self.may_have_calls = claim.recovered or submission.continuation or submission.action == Action.ANSWER
        """Whether an earlier attempt or turn may have left tool calls to this one."""
        self._has_recorded_calls = False
        self.only_tools = claim.only_tools
        self.deferred_write: Callable[[], None] | None = None
        """A write that is committed with the next one, so that it needs no commit of its own."""
        self.first_request = claim.first_request
        if claim.first_request:  # Its usage row is deleted unless the request is really made.
            self.deferred_write = partial(metering.withdraw, claim.first_request.id)
        self.files = reading.Loader(claim.agent._address)
        self._claim = claim
        self._signal = Signal()
        self.stall_timer = StallTimer()

    async def run(self) -> None:
        try:
            with work.attempt(self.agent._address.agent, self.submission):
                await self._run()
        except (LeaseLost, asyncio.CancelledError):
            if self.deferred_write:  # It corrects a usage row, which needs no lease.
                with suppress(Exception), outages.waiting_for(1):
                    await db.write(self.deferred_write)
            raise

    async def _run(self) -> None:
        cause: BaseException | str = ""
        outages.current().while_waiting = self.stall_timer.paused
        try:
            await self._compose_until_aborted()
            if not self._signal.aborted:
                unstored = await self.log.close()
                heartbeat.releasing(self.lease)
                return await self.write(partial(self._complete, unstored))
        except Stalled:
            return await self._try_later("has stalled", _back_off)
        except StorageUnavailable as error:
            return await self._try_later(f"waits for a file. {error}", _back_off)
        except _Declined:
            return await self._end_early(Status.ABORTED, "on_chat_recovery declined to go on.")
        except Aborted as abort:
            return await self._end_early(Status.ABORTED, str(abort))
        except OverBudget as error:
            cause = str(error)
            spans.fail(error)
        except Exception as error:
            if outages.is_outage(error) and not self._signal.aborted:
                db_connections.retire_after(error)
                return await self._try_later(f"lost the database: {error}", outages.postpone)
            cause = error
        except BaseException:
            self._signal.abort()  # For code on a thread, which cannot be cancelled.
            raise
        if self._signal.aborted:
            return await self._end_early(Status.ABORTED, "")
        if isinstance(cause, BaseException):
            error_reports.report(f"Turn {self.submission.request_id} of {self.agent._address}", cause)
        return await self._end_early(Status.ERROR, cause)

    async def write(self, step: Callable[[], T]) -> T:
        deferred_write = self.deferred_write

        def both() -> T:
            if deferred_write:
                deferred_write()
            try:
                return step()
            except Conversation.DoesNotExist:
                self.lease.verify()  # If it was erased, the turn has not failed: its lease is gone.
                raise

        with self.stall_timer.paused():
            result = await group_commit.write(both, ahead=True)
        self.deferred_write = None
        return result

    async def write_deferred(self) -> None:
        if self.deferred_write:
            await self.write(lambda: None)

    async def write_after_chunks(self, step: Callable[[], T]) -> T:
        """So that what the step records always has the chunks that led to it in the log."""
        await self.log.flush()
        return await self.write(step)

    async def record_calls(self, chunks: list[Json], tools: dict[str, Tool]) -> list[ToolCall]:
        self._has_recorded_calls = True
        return await self.write_after_chunks(
            partial(tool_calls.record, self.agent, self.submission, chunks, tools)
        )

    async def announce_wait(self, seconds: float) -> None:
        """Tell clients that the model will not be asked for so long."""

        def announce() -> None:
            with lock_conversation(self.submission.conversation_id) as conversation:
                self.lease.verify()
                Submission.objects.filter(pk=self.lease.pk).update(model_retry_at=from_now(seconds))
                conversation.bump_version()

        if seconds >= NOTICEABLE_WAIT:
            await self.write(announce)

    def lose(self, task: asyncio.Task[Any]) -> None:
        task.cancel()

    async def _compose_until_aborted(self) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(None) as stop:
            with on_abort(self._signal, lambda: loop.call_soon_threadsafe(_expire, stop)):
                await self._compose()

    async def _compose(self) -> None:
        if self.reply.finished:  # The last attempt got as far as the last chunk.
            return
        submission = self.submission
        _current.set(weakref.ref(self))
        composer = Composer(
            self.reply, self.log.write, continuation=submission.continuation, resumed=self.resumed
        )
        run = context.Run(
            agent=self.agent,
            kind="turn",
            source=submission.source,
            user=self._claim.user,
            language=submission.language,
            lease=self.lease,
            turn=submission,
            depth=submission.depth,
            stall_timer_paused=self.stall_timer.paused,
        )
        with context.running(run), user_code.contained(), site_context.language():
            async with self.stall_timer.running():
                if self._claim.recovered and self.agent._overrides("on_chat_recovery"):
                    await self._ask_whether_to_recover()
                if self.agent._overrides("on_chat_message"):
                    answer = await user_code.call(self.agent.on_chat_message, self._turn())
                else:
                    answer = self.agent.on_chat_message(self._turn())
                if answer is not None:
                    await self._stream([answer] if isinstance(answer, str | dict) else answer, composer)
        composer.finish()

    async def _ask_whether_to_recover(self) -> None:
        recovery = Recovery(
            request_id=self.submission.request_id,
            attempt=self.submission.claims - 1,
            kind="continue" if self.reply.has_output else "retry",
            partial_text=text_of(self.reply.message),
        )
        if await user_code.call(self.agent.on_chat_recovery, recovery) is False:
            raise _Declined

    async def _stream(self, items: Any, composer: Composer) -> None:
        async with aclosing(user_code.iterate(items)) as stream:
            async for item in stream:
                composer.add(await self._with_file_kept(item) if url_of(item) else item)
                if self.log.unstored.size > (limit := conf().MAX_REPLY_BYTES):
                    raise InvalidInput(f"The reply is over MAX_REPLY_BYTES ({limit:,}).")
                if self.log.should_flush:
                    await self.log.flush()
                    for _ in range(2):  # A socket needs two iterations of the event loop to send them.
                        await asyncio.sleep(0)
                self.stall_timer.reset()

    async def _with_file_kept(self, chunk: Json) -> Json:
        chunk = await self.files.with_foreign_file(chunk)
        return await db.write(self._keep, chunk) if keeping.would_take(chunk) else chunk

    def _keep(self, chunk: Json) -> Json:
        self.lease.verify()
        return keeping.in_parts(self.submission.conversation_id, [chunk], turn=self.submission.pk)[0]

    def _turn(self) -> Turn:
        submission, messages = self.submission, self._claim.messages
        if extends := self.reply.has_output:
            messages = [
                *(m for m in messages if m["id"] != submission.reply_id),
                deepcopy(self.reply.message),
            ]
        return Turn(
            request_id=submission.request_id,
            messages=messages,
            source=str(submission.source),
            user=self._claim.user,
            body=submission.body or {},
            continuation=extends or submission.continuation,
            signal=self._signal,
            language=submission.language or settings.LANGUAGE_CODE,
        )

    async def _try_later(self, why: str, release: Callable[[Submission], None]) -> None:
        logger.warning("Turn %s of %s %s.", self.submission.request_id, self.agent._address, why)
        work.ended("postponed", "postponed")
        self._signal.abort()
        await self._flush_ignoring_errors()
        heartbeat.releasing(self.lease)
        await db.write(self._interrupt, release)

    async def _end_early(self, status: Status, cause: BaseException | str) -> None:
        work.ended(status, cause if isinstance(cause, BaseException) else None)
        await self._flush_ignoring_errors()
        heartbeat.releasing(self.lease)
        await db.write(self._end, status, cause)

    async def _flush_ignoring_errors(self) -> None:
        """A write that fails may be why the attempt is ending, and must not keep it from doing so."""
        with suppress(Exception):
            await self.log.flush()
        with suppress(Exception):
            await self.write_deferred()

    def _interrupt(self, release: Callable[[Submission], None]) -> None:
        self.lease.verify()
        release(Submission.objects.get(pk=self.lease.pk))

    def _complete(self, unstored: list[str]) -> None:
        written = ending.Written(
            message=self.reply.message,
            stored=self.log.stored,
            unstored=unstored,
            finish_reason=self.reply.finish_reason,
            may_have_calls=self.may_have_calls or self._has_recorded_calls,
        )
        with lock_conversation(self.submission.conversation_id) as conversation:
            ending.complete(self.agent, conversation, copy(self.submission), written)
            compaction.queue_if_due(self.agent, conversation, self.submission)

    def _end(self, status: Status, cause: BaseException | str) -> None:
        with lock_conversation(self.submission.conversation_id) as conversation:
            # A copy, since a transaction that is rolled back and repeated must start from the same row.
            ending.end(self.agent, conversation, copy(self.submission), status, cause=cause)


def current_attempt() -> Attempt:
    if (attempt := _current.get()()) is None:
        raise LookupError("The turn has ended.")
    return attempt


def _back_off(submission: Submission) -> None:
    submission.release(retry_in=backoff(submission.attempts))


def _expire(timeout: asyncio.Timeout) -> None:
    with suppress(RuntimeError):  # The block has been left meanwhile.
        timeout.reschedule(0)
