"""Claims the fiber at the head of a lane. Under load, the plain cases share their statements."""

import logging

from django.db.models import QuerySet
from django.utils import timezone

from agents_app.conf import conf
from agents_app.models import Fiber, Status, prepared
from agents_app.models.base import from_now
from agents_app.models.fiber import MISSED, STORED_JSON, Kind
from agents_app.models.leases import change_all, failure
from agents_app.runtime.conversations.events import emit
from agents_app.runtime.conversations.locking import lock_conversation, lock_free_conversations
from agents_app.runtime.definitions import agents
from agents_app.runtime.definitions.agents import AgentLike, agent_at
from agents_app.runtime.execution import lease_expiry
from agents_app.runtime.fibers import jobs
from agents_app.runtime.fibers.fiber_attempt import FiberAttempt
from agents_app.runtime.pacing import backlog
from agents_app.runtime.process import batches, clock
from agents_app.runtime.process.backoff import backoff
from agents_app.runtime.process.dispatch import Queue

logger = logging.getLogger(__name__)

NOT_DEPLOYED = "It is waiting for a runner whose code has {!r}."
MAX_INTERRUPTIONS = 5


async def claim(queue: Queue) -> FiberAttempt | None:
    return await batches.write(queue, together=_claim_plain, alone=_claim)


def _claim_plain(queues: list[Queue]) -> dict[Queue, FiberAttempt | None]:
    """Leaves out the queues whose conversation is locked, or whose fiber needs any decision."""
    conversations = lock_free_conversations([queue.conversation for queue in queues])
    found: dict[Queue, FiberAttempt | None] = {q: None for q in queues if q.conversation in conversations}
    plain = []
    for fiber in _ready_heads([queue.conversation for queue in found], [queue.lane for queue in found]):
        del found[Queue(fiber.conversation_id, fiber.lane)]
        fiber.conversation = conversation = conversations[fiber.conversation_id]
        is_waiting = fiber.status == Status.PENDING and fiber.interruptions < MAX_INTERRUPTIONS
        if is_waiting and conversation.agent in agents.classes and not fiber.is_missed(clock.now()):
            agent = agent_at(conversation.address)
            if _has_callback(agent, fiber) and not backlog.limit_holding(conversation, fiber):
                plain.append((agent, fiber))
    change_all([(fiber, fiber.fields_to_claim()) for _, fiber in plain])
    return found | {Queue(f.conversation_id, f.lane): FiberAttempt(agent, f) for agent, f in plain}


@prepared.select
def _ready_heads(conversations: list[int], lanes: list[str]) -> QuerySet[Fiber]:
    return Fiber.objects.heads_of(conversations, lanes).ready_among().select_for_update()


def _claim(queue: Queue) -> FiberAttempt | None:
    with lock_conversation(queue.conversation) as conversation:
        agent = agent_at(conversation.address)
        lane = conversation.fibers.filter(lane=queue.lane).defer(*STORED_JSON)
        while fiber := lane.open().ready_among().select_for_update().first():
            if not lease_expiry.may_claim(fiber) or _leave_for_newer_code(agent, fiber):
                break
            interruptions = fiber.interruptions + (fiber.lease_token is not None)
            if interruptions >= MAX_INTERRUPTIONS and fiber.kind != Kind.START:
                cause = f"It was interrupted {interruptions} times in a row."
                logger.error("%s of %s: %s", fiber.callback, conversation, cause)
                fiber.finish(Status.ERROR, **failure(cause))
                emit("fiber_failed", agent, fiber)
            elif fiber.is_missed(clock.now()):
                fiber.finish(Status.SKIPPED, **failure(MISSED))
            elif fiber.kind == Kind.JOB and fiber.status == Status.RUNNING:
                _interrupt(agent, fiber, interruptions)
            elif backlog.postpone(conversation, fiber):
                break
            else:
                fiber.claim(interruptions=interruptions)
                return FiberAttempt(agent, fiber)
    return None


def _has_callback(agent: AgentLike, fiber: Fiber) -> bool:
    is_hook = fiber.kind in (Kind.START, Kind.HOOK, Kind.RECOVERY)  # `Agent`'s default hooks do nothing.
    return agent._overrides(fiber.callback) if is_hook else hasattr(agent, fiber.callback)


def _leave_for_newer_code(agent: AgentLike, fiber: Fiber) -> bool:
    """In a deploy, another runner may have a callback that this one lacks."""
    if _has_callback(agent, fiber):
        return False
    if (age := (timezone.now() - fiber.created_at).total_seconds()) >= conf().DEPLOY_SECONDS:
        return False
    # The pause is random, or a runner that always polled first would keep it from the others.
    pause = backoff(1, first=max(conf().POLL_SECONDS * 4, age / 10))
    fiber.change(claimable_at=from_now(pause), **failure(NOT_DEPLOYED.format(fiber.callback)))
    return True


def _interrupt(agent: AgentLike, fiber: Fiber, interruptions: int) -> None:
    """A job may not be safe to repeat, so `on_fiber_recovered` or a person decides what follows."""
    fiber.finish(
        Status.INTERRUPTED, interruptions=interruptions, **failure("Its process stopped while it ran.")
    )
    emit("fiber_failed", agent, fiber)
    if agent._overrides("on_fiber_recovered"):
        jobs.enqueue(
            agent,
            kind=Kind.RECOVERY,
            callback="on_fiber_recovered",
            payload=fiber.fiber_id,
            idempotency_key=f"recovery:{fiber.pk}:{fiber.claims}",
            max_attempts=conf().CALLBACK_ATTEMPTS,
            source=fiber.source,
            depth=fiber.depth,
            origin_fiber=fiber.pk,
            trace_context=fiber.trace_context,
        )
