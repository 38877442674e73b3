from datetime import datetime
from typing import Any, Self

from asgiref.sync import sync_to_async
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models import operations
from agents_app.models.base import JSONTextField
from agents_app.models.conversation import ERASED_WITH_IT, Conversation
from agents_app.models.indexes import GuardedIndex
from agents_app.models.leases import (
    IS_OPEN,
    Leased,
    LeasedQuerySet,
    Status,
    leased_constraints,
    leased_indexes,
)
from agents_app.models.sql import START_LANE, HeadsOfLanes
from agents_app.wire.messages import new_id
from agents_app.wire.text import MAX_ID_LENGTH

STORED_JSON = ["payload", "snapshot", "metadata"]
MISSED = "It was missed: it could not start within its schedule's grace period."


class Kind(models.TextChoices):
    START = START_LANE, _("start")
    HOOK = "hook", _("hook")
    SIGNAL = "signal", _("signal")
    JOB = "job", _("job")
    RECOVERY = "recovery", _("recovery call")
    QUEUE = "queue", _("queue item")
    SCHEDULE = "schedule", _("scheduled run")
    WORKFLOW = "workflow", _("workflow")
    EMAIL = "email", _("incoming mail")
    MESSAGE = "message", _("incoming message")
    DELIVERY = "delivery", _("delivery")
    SUMMARY = "summary", _("summary")


class FiberQuerySet(LeasedQuerySet["Fiber"]):
    def heads_of(self, conversations: list[int], lanes: list[str]) -> Self:
        """Of each lane, the running fiber or else the oldest waiting one. For prepared queries."""
        return self.filter(pk__in=HeadsOfLanes(conversations, lanes))


class Fiber(Leased):
    """Durable work other than a turn. A conversation's fibers in one lane run one at a time, in order."""

    conversation = models.ForeignKey(Conversation, on_delete=ERASED_WITH_IT, related_name="fibers")
    fiber_id = models.CharField(_("fiber id"), max_length=32, default=new_id, editable=False)
    idempotency_key = models.CharField(  # noqa: DJ001 - NULLs do not collide in a unique index.
        _("idempotency key"), max_length=MAX_ID_LENGTH, null=True, blank=True
    )
    kind = models.CharField(_("kind"), max_length=16, choices=Kind)
    lane = models.CharField(_("lane"), max_length=MAX_ID_LENGTH)
    callback = models.CharField(_("callback"), max_length=MAX_ID_LENGTH)
    payload = JSONTextField(_("payload"), null=True, blank=True)
    metadata = JSONTextField(_("metadata"), null=True, blank=True)
    due_at = models.DateTimeField(_("due"), null=True, blank=True)  # Which occurrence of a schedule it is.
    start_by = models.DateTimeField(null=True, blank=True, editable=False)  # When its schedule's grace ends.
    claimed_at = models.DateTimeField(null=True, blank=True, editable=False)  # When its last attempt began.

    snapshot = JSONTextField(_("snapshot"), null=True, blank=True)
    stashes = models.PositiveIntegerField(default=0, editable=False)
    max_attempts = models.PositiveIntegerField(default=1, editable=False)
    failures = models.PositiveIntegerField(default=0, editable=False)
    interruptions = models.PositiveIntegerField(default=0, editable=False)  # Since its last progress.
    waiting_for = models.CharField(_("waiting for"), max_length=MAX_ID_LENGTH, blank=True)
    # If a running turn is waiting for this fiber, the address of that turn's conversation. The fiber must not
    # wait for a turn there, or the two would deadlock.
    holds_up = models.TextField(blank=True, editable=False)
    # What the turns that this fiber starts inherit.
    source = models.CharField(_("source"), max_length=16, default="server")
    depth = models.PositiveIntegerField(default=0, editable=False)

    objects = FiberQuerySet.as_manager()

    class Meta:
        verbose_name = _("fiber")
        verbose_name_plural = _("fibers")
        default_permissions = ("view", "change")
        indexes = [
            GuardedIndex(
                fields=["conversation", "lane", "id"],
                condition=IS_OPEN,
                guard=Q(lane__isnull=False),
                name="agents_fiber_line",
            ),
            # Only for counting a conversation's. A query about one of its lanes must not take this one.
            GuardedIndex(
                fields=["conversation", "id"], condition=IS_OPEN, guard=Q(id__gt=0), name="agents_fiber_open"
            ),
            *leased_indexes("fiber"),
            models.Index(fields=["id"], condition=Q(kind=Kind.DELIVERY), name="agents_deliveries"),
        ]
        constraints = [
            *leased_constraints("fiber"),
            models.UniqueConstraint(
                fields=["conversation", "lane"],
                condition=Q(status=Status.RUNNING),
                name="agents_one_running_fiber_per_lane",
            ),
            *(
                models.UniqueConstraint(fields=[field, "conversation"], name=f"agents_one_fiber_per_{field}")
                for field in ("fiber_id", "idempotency_key")
            ),
        ]

    def __str__(self) -> str:
        return f"{self.callback} {self.fiber_id}"

    @property
    def attempts_without_progress(self) -> int:
        return self.interruptions

    def fields_to_claim(self) -> dict[str, Any]:
        return {**super().fields_to_claim(), "waiting_for": "", "claimed_at": timezone.now()}

    def is_missed(self, now: datetime) -> bool:
        """Whether a schedule's run is too late to start. One that has started is always finished."""
        return self.start_by is not None and not self.claims and now > self.start_by

    def resume(self) -> bool:
        """Run an interrupted or failed fiber again, with its snapshot and its finished steps."""
        return operations.runtime.resume(self)

    def resolve(self, status: str) -> bool:
        """Settle an interrupted fiber as `completed`, `error` or `aborted`, without running it."""
        return operations.runtime.resolve(self, status)

    async def aresume(self) -> bool:
        return await sync_to_async(self.resume)()

    async def aresolve(self, status: str) -> bool:
        return await sync_to_async(self.resolve)(status)
