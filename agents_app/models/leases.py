"""The lease: how one process at a time gets to work on a submission or a fiber."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from traceback import format_exception, format_exception_only
from typing import Any, Self, TypeVar
from uuid import UUID

from django.db import models, transaction
from django.db.models import Case, F, Q, When
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.exceptions import LeaseLost
from agents_app.models import prepared
from agents_app.models.base import JSONTextField, PrimaryQuerySet, alias, from_now
from agents_app.models.indexes import GuardedIndex
from agents_app.models.lease_tokens import new_token, range_of
from agents_app.models.shares import ShareField, share_index
from agents_app.models.sql import FENCE, IsAtHead
from agents_app.telemetry import propagation, work
from agents_app.wire.text import MAX_ID_LENGTH, Json, plain

FAILURES_KEPT = 10


class Status(models.TextChoices):
    PENDING = "pending", _("pending")
    RUNNING = "running", _("running")
    COMPLETED = "completed", _("completed")
    ERROR = "error", _("error")
    ABORTED = "aborted", _("aborted")
    SKIPPED = "skipped", _("skipped")
    INTERRUPTED = "interrupted", _("interrupted")  # Only fibers from `start_fiber`.


# Open work is identified by this column, not by a list of statuses: SQLite would not match a partial index
# against bound parameters.
IS_OPEN = Q(finished_at__isnull=True)

CENTURY_SECONDS = 100 * 365 * 24 * 3600

L = TypeVar("L", bound="Leased", covariant=True)


class LeasedQuerySet(PrimaryQuerySet[L]):
    def open(self) -> Self:
        return self.filter(IS_OPEN)

    def all_open(self) -> Self:
        """As `open`, for a query about all conversations. It leads to an index: see `GuardedIndex`."""
        return self.open().filter(claimable_at__gt=from_now(-CENTURY_SECONDS))

    def running(self) -> Self:
        return self.open().filter(status=Status.RUNNING)

    def leased(self) -> Self:
        """A range, because that leads to the tokens' index where `isnull` might not."""
        return self.filter(lease_token__range=(UUID(int=0), UUID(int=2**128 - 1)))

    def finished_before(self, instant: datetime) -> Self:
        return self.filter(finished_at__isnull=False, finished_at__lt=instant)

    def at_head(self) -> Self:
        return self.filter(IS_OPEN, IsAtHead(self.model))

    def ready(self) -> Self:
        """What a runner may claim now: due work at the head of its queue, and work with an expired lease."""
        return self.at_head().filter(claimable_at__lte=Now())

    def ready_among(self) -> Self:
        """As `ready`, for a few rows. The test is opaque, so that no plan starts from all that is due."""
        is_ready = Q(IS_OPEN, IsAtHead(self.model), claimable_at__lte=Now())
        return self.filter(Case(When(is_ready, then=True), default=False))

    def held_by(self, tokens: Collection[UUID]) -> set[UUID | None]:
        return set(self.filter(lease_token__in=tokens).values_list("lease_token", flat=True))

    def renew(self, tokens: Collection[UUID]) -> int:
        renewed = {"claimable_at": from_now(conf().LEASE_SECONDS), "overdue": False}
        return self.filter(lease_token__in=tokens).unlocked().update(**renewed)

    def expire(self, holder: int) -> int:
        """End a process's leases early. One that is in its grace period keeps that."""
        held = self.filter(lease_token__range=range_of(holder), overdue=False)
        return held.unlocked().update(claimable_at=Now())

    def unlocked(self) -> Self:
        """One locked row must not hold up all the others."""
        free = self.select_for_update(no_key=True, skip_locked=True)
        return type(self)(self.model, using=self.db).filter(pk__in=free.values("pk"))

    def hand_over(self, tokens: Collection[UUID]) -> int:
        """Release running work, so that another runner takes it at once.

        This does not count as an attempt.
        """
        held = self.filter(lease_token__in=tokens)
        return held.update(lease_token=None, claimable_at=Now(), handovers=F("handovers") + 1)


@prepared.select
def _held(token: UUID, *, model: Any, lock: str) -> models.QuerySet[Any, int]:
    return LeasedQuerySet(model).filter(lease_token=token).order_by().values_list("pk", flat=True)


class Leased(models.Model):
    """A row of durable work."""

    status = models.CharField(_("status"), max_length=16, choices=Status, default=Status.PENDING)
    lease_token = models.UUIDField(null=True, blank=True, unique=True, editable=False)
    # When anyone may take the row: its due time while it waits, its lease's expiry while it is held.
    claimable_at = models.DateTimeField(db_default=Now(), editable=False)
    share = ShareField(db_default="", editable=False)
    overdue = models.BooleanField(default=False, editable=False)  # Its lease was found expired once.
    # The `RateLimit` that postponed its start. A turn that has begun has one only while it waits for it.
    paused_by = models.CharField(max_length=32, null=True, blank=True, editable=False)  # noqa: DJ001
    claims = models.PositiveIntegerField(default=0, editable=False)
    handovers = models.PositiveIntegerField(default=0, editable=False)
    # Repeats of its key.
    duplicates = models.PositiveIntegerField(_("duplicates"), default=0, editable=False)
    # The pk of the fiber or the turn whose code recorded this row. It may have been pruned since.
    origin_fiber = models.BigIntegerField(null=True, blank=True, editable=False)
    origin_turn = models.BigIntegerField(null=True, blank=True, editable=False)
    # A provider's id for the webhook delivery that recorded this row, where that is not its key.
    delivery_id = models.CharField(max_length=MAX_ID_LENGTH, null=True, blank=True, editable=False)  # noqa: DJ001
    trace_context = models.TextField(null=True, blank=True, editable=False, default=propagation.current)  # noqa: DJ001
    earlier_failures = JSONTextField(null=True, blank=True, editable=False)  # See `failures_so_far`.
    error = models.TextField(_("error"), blank=True)
    traceback = models.TextField(_("traceback"), blank=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    started_at = models.DateTimeField(_("started"), null=True, blank=True)
    finished_at = models.DateTimeField(_("finished"), null=True, blank=True)

    accepted = False
    """Whether the call that returned this row is the one that recorded it."""

    class Meta:
        abstract = True

    @property
    def is_open(self) -> bool:
        return self.finished_at is None

    @property
    def attempts(self) -> int:
        return max(self.claims - self.handovers, min(self.claims, 1))

    @property
    def attempts_without_progress(self) -> int:
        """How many attempts in a row, before the current one, were interrupted without making progress."""
        raise NotImplementedError

    @property
    def lease(self) -> "Lease":
        assert self.lease_token is not None
        return Lease(type(self), self.pk, self.lease_token)

    def failures_so_far(self) -> list[Json] | None:
        """The value of `earlier_failures` for a row that is about to run again. It keeps the latest."""
        earlier: list[Json] | None = self.earlier_failures
        if self.status not in (Status.ERROR, Status.INTERRUPTED) or self.finished_at is None:
            return earlier
        last = {"at": self.finished_at.isoformat(), "error": self.error, "traceback": self.traceback}
        return [*(earlier or []), {**last, "attempts": self.attempts}][-FAILURES_KEPT:]

    def change(self, **fields: Any) -> None:
        """Update fields, or raise `LeaseLost` if the row was taken over or ended since it was read."""
        change_all([(self, fields)])

    def count_duplicate(self) -> None:
        """After the commit, so that the caller's transaction holds no lock that the work would wait for."""
        row = LeasedQuerySet[Leased](type(self)).filter(pk=self.pk)
        transaction.on_commit(lambda: row.update(duplicates=F("duplicates") + 1), using=alias(), robust=True)

    def claim(self, **fields: Any) -> None:
        """A row that is not saved yet is inserted as claimed."""
        fields = {**self.fields_to_claim(), **fields}
        if self.pk is None:
            _assign(self, fields)
            prepared.insert(self)
        else:
            self.change(**fields)

    def fields_to_claim(self) -> dict[str, Any]:
        return {
            "status": Status.RUNNING,
            "lease_token": new_token(),
            "claimable_at": from_now(conf().LEASE_SECONDS),
            "overdue": False,
            "claims": self.claims + 1,
            "started_at": self.started_at or timezone.now(),
            **work.claiming(self),
        }

    def release(self, *, retry_in: float, **fields: Any) -> None:
        """End this attempt. The row stays at the head of its queue, to be retried."""
        self.change(lease_token=None, claimable_at=from_now(retry_in), paused_by=None, **fields)

    def finish(self, status: Status, **fields: Any) -> None:
        finish_all([self], status, **fields)


def change_all(changes: Sequence[tuple[Leased, dict[str, Any]]]) -> None:
    """`change` for rows of one model. If it raises, only a rollback undoes the other rows' changes."""
    updates = [
        ({"id": row.pk, "finished_at": None, "lease_token": row.lease_token}, fields)
        for row, fields in changes
    ]
    if changes:
        _apply(changes, updated=prepared.update_each(type(changes[0][0]), updates))


def finish_all(rows: Sequence[Leased], status: Status, **fields: Any) -> None:
    fields = {"status": status, "lease_token": None, "finished_at": timezone.now(), **fields}
    changes, tokens = [(row, fields) for row in rows], [row.lease_token for row in rows]
    if len(rows) > 1 and all(tokens):  # A token names one row, and only an open one has any.
        _apply(changes, updated=prepared.update_in(type(rows[0]), "lease_token", tokens, **fields))
    else:
        change_all(changes)
    work.finished(rows)


def _apply(changes: Sequence[tuple[Leased, dict[str, Any]]], *, updated: int) -> None:
    if updated < len(changes):
        raise LeaseLost(*(row.pk for row, _ in changes))
    for row, fields in changes:
        _assign(row, fields)


def _assign(row: Leased, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(row, name, value)


def leased_indexes(name: str) -> list[models.Index]:
    return [
        GuardedIndex(
            fields=["claimable_at"],
            condition=IS_OPEN,
            guard=Q(claimable_at__isnull=False),
            name=f"agents_{name}_due",
        ),
        share_index(name, IS_OPEN),
        models.Index(
            fields=["paused_by", "claimable_at"],
            condition=IS_OPEN & Q(paused_by__isnull=False),
            name=f"agents_{name}_paused",
        ),
        models.Index(
            fields=["status", "id"],
            condition=Q(finished_at__isnull=False) & ~Q(status=Status.COMPLETED),
            name=f"agents_{name}_trouble",
        ),
        *(
            models.Index(
                fields=[field], condition=Q(**{f"{field}__isnull": False}), name=f"agents_{name}_{field}"
            )
            for field in ("finished_at", "origin_fiber", "origin_turn", "delivery_id")
        ),
    ]


def leased_constraints(name: str) -> list[models.BaseConstraint]:
    unfinished = Q(status__in=[Status.PENDING, Status.RUNNING])
    ends_once = (unfinished & IS_OPEN) | (~unfinished & Q(finished_at__isnull=False, lease_token=None))
    return [models.CheckConstraint(condition=ends_once, name=f"agents_final_{name}_is_finished")]


def failure(error: BaseException | str) -> dict[str, str]:
    """The `error` and `traceback` fields for an exception, or for a plain reason."""
    if isinstance(error, str):
        return {"error": plain(error), "traceback": ""}
    summary = "".join(format_exception_only(error)).strip()
    return {"error": plain(summary), "traceback": plain("".join(format_exception(error)))}


@dataclass(frozen=True)
class Lease:
    model: type[Leased]
    pk: int
    token: UUID

    @property
    def rows(self) -> LeasedQuerySet[Leased]:
        return LeasedQuerySet(self.model, using=alias())

    def verify(self) -> None:
        """Raise unless the lease is still ours, and keep it ours until this transaction ends."""
        if not _held(self.token, model=self.model, lock=FENCE):
            raise LeaseLost(self.pk)
