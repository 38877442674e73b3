"""Records fibers, and cancels, resumes or resolves them."""

from collections.abc import Callable, Collection
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Now

from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation, Fiber, Source, Status, Submission, prepared
from agents_app.models.base import from_now
from agents_app.models.fiber import STORED_JSON, Kind
from agents_app.models.fiber_step import Outcome, StepKind
from agents_app.models.leases import failure
from agents_app.runtime.conversations import creating, limits, recording
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, heartbeat, idempotency, webhook_delivery
from agents_app.runtime.process import db, dispatch
from agents_app.runtime.process.dispatch import Queue
from agents_app.wire.messages import new_id
from agents_app.wire.text import identifier

CANCEL_GRACE_SECONDS = 5  # How long a cancelled callback has to notice its signal and stop.


class RetryAfter(Exception):
    """Fails a fiber's attempt, and keeps the next from starting before an outside service allows it."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


def enqueue(
    agent: AgentLike,
    *,
    idempotency_key: str | None = None,
    lane: str = "",
    normalize: Callable[[Any], Any] = lambda payload: payload,
    **fields: Any,
) -> Fiber:
    """Record a fiber in the caller's transaction, or return the one that already has its key.

    Without a `lane` it runs concurrently with all others. `fields` are model fields, already validated.
    `normalize` strips a payload of what differs between two requests for the same work, such as a timestamp.
    """
    run = context.current_run()
    given = idempotency_key is not None
    key = identifier(idempotency_key, "idempotency_key") if given else _repeat_key(agent, fields, normalize)
    fiber_id = new_id()
    fields = {
        "fiber_id": fiber_id,
        "lane": lane or fiber_id,
        "source": run.source if run else Source.SERVER,
        "depth": run.depth if run else 0,
        **context.origin(),
        **webhook_delivery.fields_for(key),
        **fields,
    }
    fiber = recording.try_plainly(agent, Fiber, {"idempotency_key": key, **fields})
    if fiber is None:
        with db.atomic():
            conversation_pk, _ = creating.ensure(agent)
            context.fence()
            fiber = _record(Fiber(conversation_id=conversation_pk, idempotency_key=key, **fields))
    if fiber.accepted:
        dispatch.notify(Queue(fiber.conversation_id, fiber.lane))
    elif given:
        fiber.count_duplicate()
    return fiber


def _record(fiber: Fiber) -> Fiber:
    def known() -> Fiber | None:
        key = fiber.idempotency_key
        return next(iter(_with_key(fiber.conversation_id, key)), None) if key else None

    if found := known():
        return found
    limits.admit_fiber(fiber.conversation_id, fiber.kind)
    return recording.insert_or_find(fiber, known)


@prepared.select
def _with_key(conversation: int, key: str) -> QuerySet[Fiber]:
    return Fiber.objects.filter(conversation=conversation, idempotency_key=key)


def _repeat_key(agent: AgentLike, fields: dict[str, Any], normalize: Callable[[Any], Any]) -> str | None:
    def work(row: Any) -> list[Any]:
        return [row["kind"], row["callback"], normalize(row["payload"]), row.get("metadata")]

    def work_at(key: str) -> list[Any]:
        rows = Fiber.objects.filter(**agent._address.filter, idempotency_key=key, kind=fields["kind"])
        return [work(row) for row in rows.values("kind", "callback", "payload", "metadata")]

    return idempotency.key_for(agent, work(fields), work_at)


def cancel(agent: AgentLike, fiber_id: str, reason: str | None) -> bool:
    if (pk := Conversation.objects.pk_at(agent._address)) is None:
        return False
    with db.atomic(), lock_conversation(pk) as conversation:
        fiber = conversation.fibers.select_for_update().filter(fiber_id=fiber_id).first()
        return fiber is not None and abort(fiber, reason or "")


def abort(fiber: Fiber, reason: str) -> bool:
    """Abort a fiber whose row the caller has locked."""
    if not fiber.is_open:
        return _settle_interrupted(fiber, Status.ABORTED, **failure(reason))
    token = fiber.lease_token
    fiber.finish(Status.ABORTED, waiting_for="", **failure(reason))
    db.after_commit(lambda: heartbeat.lost(token))
    if token:  # Delay the next fiber in its lane, so that this one has time to stop.
        lane = Fiber.objects.open().filter(conversation_id=fiber.conversation_id, lane=fiber.lane)
        lane.filter(pk__in=lane.order_by("pk").values("pk")[:1]).update(
            claimable_at=from_now(CANCEL_GRACE_SECONDS)
        )
    notify_waiting_queues(fiber)
    return True


def notify_waiting_queues(*fibers: Fiber) -> None:
    """Notify runners of the queues that were waiting for these fibers to finish."""
    shared = [fiber for fiber in fibers if fiber.lane not in (fiber.fiber_id, Kind.START)]
    queues = _open_lanes([fiber.conversation_id for fiber in shared], [fiber.lane for fiber in shared])
    for pk in (fiber.conversation_id for fiber in fibers if fiber.lane == Kind.START):
        dispatch.notify(Queue(pk), urgent=Submission.objects.live().filter(conversation_id=pk).exists())
        queues += set(Fiber.objects.open().filter(conversation_id=pk).values_list("conversation", "lane"))
    for queue in queues:
        dispatch.notify(Queue(*queue))


@prepared.select
def _open_lanes(conversations: list[int], lanes: list[str]) -> QuerySet[Fiber, tuple[int, str]]:
    return Fiber.objects.heads_of(conversations, lanes).values_list("conversation", "lane")


def resume(fiber: Fiber, *, statuses: Collection[str] = (Status.INTERRUPTED, Status.ERROR)) -> bool:
    with db.atomic(), lock_conversation(fiber.conversation_id):
        stopped = Fiber.objects.filter(pk=fiber.pk, status__in=statuses)
        fresh: dict[str, Any] = {"failures": 0, "holds_up": "", **failure("")}
        for row in stopped.defer(*STORED_JSON):
            fresh["earlier_failures"] = row.failures_so_far()
        # Only a person may reset the crash count, or a job that kills its process would run for ever.
        if context.current_run() is None:
            fresh["interruptions"] = 0
        if resumed := stopped.update(status=Status.PENDING, finished_at=None, claimable_at=Now(), **fresh):
            # Retry only the last step. The workflow has already handled any earlier step's failure.
            last = fiber.steps.filter(kind=StepKind.STEP).order_by("-pk").values("pk")[:1]
            fiber.steps.filter(pk__in=last, outcome=Outcome.FAILED).delete()
            dispatch.notify(Queue(fiber.conversation_id, fiber.lane))
        fiber.refresh_from_db()
        return bool(resumed)


def resolve(fiber: Fiber, status: str) -> bool:
    if status not in (Status.COMPLETED, Status.ERROR, Status.ABORTED):
        raise InvalidInput(f"A fiber is resolved as 'completed', 'error' or 'aborted', not {status!r}.")
    with db.atomic(), lock_conversation(fiber.conversation_id):
        return _settle_interrupted(fiber, status, **({} if status == Status.ERROR else failure("")))


def _settle_interrupted(fiber: Fiber, status: str, **fields: str) -> bool:
    changed = Fiber.objects.filter(pk=fiber.pk, status=Status.INTERRUPTED).update(status=status, **fields)
    fiber.refresh_from_db()
    return bool(changed)
