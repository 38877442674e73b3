"""`save_messages` and `continue_last_turn`: record a turn, then wait for it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from copy import deepcopy
from typing import Any

from django.utils import timezone

from agents_app.conf import conf
from agents_app.exceptions import LeaseLost
from agents_app.models import Conversation, Status, Submission
from agents_app.models.base import from_now
from agents_app.models.submission import Action, TurnResult
from agents_app.runtime.conversations import limits
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.abort import Signal
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, heartbeat, user_code
from agents_app.runtime.files import keeping
from agents_app.runtime.process import db
from agents_app.runtime.turns import ending, starting, submitting
from agents_app.runtime.waiting import deadlocks, waits
from agents_app.runtime.waiting.waits import Wait, Waiter
from agents_app.runtime.worker import runner
from agents_app.wire.messages import as_messages
from agents_app.wire.text import Json

Compute = Callable[[list[Json]], Any]


def save(
    agent: AgentLike, messages: object, *, signal: Signal | None, source: str | None
) -> Wait[TurnResult]:
    if not callable(messages):
        submission = _record(agent, signal, source=source, messages=submitting.input_of(messages))
        return waits.for_result(submission, signal=signal)
    submission = _record(agent, signal, source=source, action=Action.COMPUTE, compute=messages, notify=False)
    if not (submission.is_open and submission.action == Action.COMPUTE):
        return waits.for_result(submission, signal=signal)
    return Wait(_Reservation(agent, submission, messages, signal).run)


def continue_last(agent: AgentLike, *, signal: Signal | None) -> Wait[TurnResult]:
    return waits.for_result(_record(agent, signal, action=Action.CONTINUE), signal=signal)


def catch_up(agent: AgentLike, *, signal: Signal | None) -> Wait[TurnResult]:
    return waits.for_result(_record(agent, signal, action=Action.CATCH_UP), signal=signal)


def _record(agent: AgentLike, signal: Signal | None, **what: Any) -> Submission:
    deadlocks.refuse_wait_for_turn(agent._address)
    with db.atomic():
        submission = submitting.submit(agent, **what)
        if signal and signal.aborted:
            ending.cancel(agent, submission.submission_id)
            submission.refresh_from_db()
    return submission


class _Reservation:
    """A place in the queue for `save_messages(function)`.

    The caller's lease holds it until the function runs.
    """

    def __init__(
        self, agent: AgentLike, submission: Submission, compute: Compute, signal: Signal | None
    ) -> None:
        self.agent = agent
        self.submission = submission
        self.lease = submission.lease
        self.compute = compute
        self.signal = signal
        self.waiter = Waiter(agent._address)
        self.callers_context = copy_context()

    async def run(self) -> TurnResult:
        with suppress(Conversation.DoesNotExist), heartbeat.holding(self.lease, lambda: None):
            try:
                while await self.waiter.until(self._take_head, signal=self.signal, writes=True):
                    with suppress(LeaseLost):
                        await self._begin()
                        break
            except BaseException:
                await asyncio.shield(db.write(self._give_up))
                raise
        return await waits.result_of(self.submission, self.waiter, signal=self.signal)

    def _take_head(self) -> bool | None:
        """True once this turn is first in the queue, None until then, and False if it never will be."""
        with lock_conversation(self.submission.conversation_id) as conversation:
            mine = conversation.submissions.filter(lease_token=self.lease.token)
            if self.signal and self.signal.aborted:
                return False
            if not mine.exists():
                return None if self._requeue(conversation) else False
            # Mark it as running now, so that a turn which commits late cannot overtake it while the function
            # runs.
            return (
                mine.at_head().update(status=Status.RUNNING, claims=1, started_at=timezone.now()) > 0 or None
            )

    def _requeue(self, conversation: Conversation) -> bool:
        """Queue the turn again if it was skipped because its caller froze or lost its connection."""
        dropped = conversation.submissions.filter(
            pk=self.lease.pk, status=Status.SKIPPED, ended_version__gt=conversation.cleared_version
        ).first()
        if dropped:
            dropped.reopen(lease_token=self.lease.token, claimable_at=from_now(conf().LEASE_SECONDS))
        return dropped is not None

    async def _begin(self) -> None:
        history = await db.read(lambda: self.submission.conversation.messages.history())
        computing = asyncio.create_task(self._compute(deepcopy(history)), context=self._context())
        given = {message["id"]: message for message in history}
        # What it passed through unchanged is not written back over a newer write.
        messages = [
            message for message in as_messages(await computing) if given.get(message["id"]) != message
        ]
        if claim := await db.write(self._start, messages):
            runner.current().adopt(claim)

    def _context(self) -> Context | None:
        return None if db.inline.get() else self.callers_context

    async def _compute(self, history: list[Json]) -> Any:
        with context.running(context.Run(agent=self.agent, kind="turn", lease=self.lease)):
            return await user_code.call(self.compute, history)

    def _start(self, messages: list[Json]) -> starting.Claim | None:
        limits.admit_messages(self.agent._address, messages)
        with lock_conversation(self.submission.conversation_id) as conversation:
            self.lease.verify()
            submission = Submission.objects.get(pk=self.lease.pk)
            submission.messages = keeping.in_messages(conversation.pk, messages)
            return starting.begin(self.agent, conversation, submission)

    def _give_up(self) -> None:
        with lock_conversation(self.submission.conversation_id) as conversation:
            for submission in conversation.submissions.filter(
                lease_token=self.lease.token, action=Action.COMPUTE
            ):
                ending.end(self.agent, conversation, submission, Status.SKIPPED, cause="Its caller gave up.")
