from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Self, cast

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.db import models
from django.db.models import F, Q, Subquery
from django.db.models.functions import Coalesce, Now
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import gettext_noop

from agents_app.models import operations, prepared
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
from agents_app.wire.messages import output_in, text_of
from agents_app.wire.text import MAX_ID_LENGTH, Json

SAFE_ERROR = gettext_noop("The reply could not be completed.")
OVER_BUDGET = gettext_noop("The budget for replies has been used up.")

# The `error` of a turn that a hand-over ended. The first marks a customer's message as unanswered.
LEFT_FOR_A_PERSON = "The message was left for a person to answer."
ANSWERED_BY_A_PERSON = "A person answered instead."
HANDED_OVER = "The conversation was handed over to a person."
HANDOVER_CAUSES = (LEFT_FOR_A_PERSON, ANSWERED_BY_A_PERSON, HANDED_OVER)


def public_error(cause: str) -> str:
    """What clients are told of a failure. The real cause may hold secrets, and is for staff."""
    return OVER_BUDGET if cause.startswith(OVER_BUDGET) else SAFE_ERROR


class Source(models.TextChoices):
    CLIENT = "client", _("client")
    SERVER = "server", _("server")
    SCHEDULE = "schedule", _("schedule")
    WEBHOOK = "webhook", _("webhook")
    EMAIL = "email", _("email")
    MESSENGER = "messenger", _("messenger")
    VISITOR = "visitor", _("visitor")


UNTRUSTED = (Source.WEBHOOK, Source.EMAIL, Source.MESSENGER, Source.VISITOR)
"""Sources whose text may have been written by anyone."""

FROM_CUSTOMERS = (Source.CLIENT, Source.VISITOR, Source.EMAIL, Source.MESSENGER)
STOPPED_BY_HANDOVER = Q(error__in=HANDOVER_CAUSES) & ~Q(source__in=FROM_CUSTOMERS)


class Action(models.TextChoices):
    """What a turn does to the history as it starts. `Submission.target` names the message concerned."""

    APPEND = "append", _("append")
    COMPUTE = "compute", _("append what the caller computes")
    EDIT = "edit", _("edit")
    REGENERATE = "regenerate", _("regenerate")
    CONTINUE = "continue", _("continue")
    ANSWER = "answer", _("go on after tool answers")
    CATCH_UP = "catch-up", _("answer what was left during a hand-over")


@dataclass(frozen=True, kw_only=True)
class TurnResult:
    """How a turn ended."""

    request_id: str
    status: str
    error: str | None
    message: Json | None
    continuation: bool
    finish_reason: str | None = None

    @property
    def text(self) -> str:
        return text_of(self.message)

    @cached_property
    def output(self) -> Any:
        """The answer as the agent's `output_type`. None if the turn did not complete with one."""
        stored = output_in(self.message) if self.status == Status.COMPLETED else None
        return stored and operations.runtime.load_output(stored)


class SubmissionQuerySet(LeasedQuerySet["Submission"]):
    def next_up(self) -> Self:
        """Of one conversation's turns, the running one or else the oldest waiting one, if any."""
        # Each is one step in an index. Sorting by status would read the whole queue.
        running = self.filter(status=Status.RUNNING).order_by().values("pk")[:1]
        oldest = self.open().order_by("pk").values("pk")[:1]
        return type(self)(self.model).filter(pk=Coalesce(Subquery(running), Subquery(oldest)))

    def live(self) -> Self:
        """Open turns that a person is waiting for."""
        return self.open().filter(typed=True)

    def live_in_order(self) -> Self:
        # Ordered by the bare column, they would be looked for in the index of all open turns.
        return self.live().order_by(F("pk") + 0)

    def waiting_sends(self) -> Self:
        """Turns that a client asked for, whose messages are not in the history yet."""
        return self.live_in_order().filter(started_version=None, action=Action.APPEND)

    def left_for_a_person(self) -> Self:
        return self.filter(status=Status.SKIPPED, error=LEFT_FOR_A_PERSON)

    def named(self, submission_id: str) -> "Submission | None":
        """By submission id or else by request id: they differ only if someone chose one of them."""
        found = self.filter(Q(submission_id=submission_id) | Q(request_id=submission_id))
        return min(found, key=lambda row: row.submission_id != submission_id, default=None)


class Submission(Leased):
    """One turn, whoever asked for it. A conversation has at most one running row, which acts as its lock."""

    conversation = models.ForeignKey(
        Conversation, on_delete=ERASED_WITH_IT, related_name="submissions", db_index=False
    )
    submission_id = models.CharField(_("submission id"), max_length=MAX_ID_LENGTH)
    # Clients choose request ids, so these are kept apart from the ids and keys of server code.
    request_id = models.CharField(_("request id"), max_length=MAX_ID_LENGTH)
    idempotency_key = models.CharField(  # noqa: DJ001 - NULLs do not collide in a unique index.
        _("idempotency key"), max_length=MAX_ID_LENGTH, null=True, blank=True
    )
    source = models.CharField(_("source"), max_length=16, choices=Source, default=Source.SERVER)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        verbose_name=_("user"),
        null=True,
        blank=True,
        on_delete=models.SET_NULL,
        related_name="+",
        db_index=False,
    )
    metadata = JSONTextField(_("metadata"), null=True, blank=True)
    body = JSONTextField(null=True, blank=True)
    # The sender's, unless that is the site's default.
    language = models.CharField(_("language"), max_length=35, blank=True, default="", db_default="")

    action = models.CharField(_("action"), max_length=16, choices=Action, default=Action.APPEND)
    target = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    messages = JSONTextField(_("input"), default=list)
    typed = models.BooleanField(_("typed by a client"), default=False)
    overlapping = models.BooleanField(default=False, editable=False)
    depth = models.PositiveIntegerField(default=0, editable=False)

    reply_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    base = JSONTextField(null=True, blank=True, editable=False)  # The message that a continuation extends.
    reply = JSONTextField(_("reply"), null=True, blank=True)  # As this turn left it.
    continuation = models.BooleanField(_("continuation"), default=False)
    finish_reason = models.CharField(_("finish reason"), max_length=16, blank=True, default="", db_default="")

    retried_at = models.DateTimeField(null=True, blank=True, editable=False)

    # The conversation's versions at which clients were told that the turn began and ended.
    started_version = models.BigIntegerField(null=True, blank=True, editable=False)
    ended_version = models.BigIntegerField(null=True, blank=True, editable=False)
    # The length of the chunk log at the last interruption, and the last attempt that had lengthened it.
    interrupted_at_chunk = models.PositiveIntegerField(null=True, blank=True, editable=False)
    progressed_in_attempt = models.PositiveIntegerField(default=0, editable=False)
    # When a provider that turned the turn away is asked again. Clients show the wait.
    model_retry_at = models.DateTimeField(null=True, blank=True, editable=False)
    # The conversation whose queue this turn is waiting on, to detect deadlocks.
    waits_for = models.BigIntegerField(null=True, blank=True, editable=False)

    objects = SubmissionQuerySet.as_manager()

    class Meta:
        verbose_name = _("submission")
        verbose_name_plural = _("submissions")
        default_permissions = ("view", "change")
        indexes = [
            GuardedIndex(
                fields=["conversation", "id"],
                condition=IS_OPEN,
                guard=Q(conversation__isnull=False),
                name="agents_turn_line",
            ),
            *leased_indexes("turn"),
            models.Index(  # With one column to match, SQLite would as soon take an index of all turns.
                fields=["conversation", "finished_at"],
                condition=IS_OPEN & Q(typed=True),
                name="agents_turn_typed",
            ),
            models.Index(fields=["conversation", "ended_version"], name="agents_turn_ends"),
            models.Index(
                fields=["user", "created_at"], condition=Q(user__isnull=False), name="agents_turn_senders"
            ),
        ]
        constraints = [
            *leased_constraints("turn"),
            models.UniqueConstraint(
                fields=["conversation"], condition=Q(status=Status.RUNNING), name="agents_one_running_turn"
            ),
            *(  # The name comes first, so that the admin can search all conversations for it.
                models.UniqueConstraint(fields=[field, "conversation"], name=f"agents_one_turn_per_{field}")
                for field in ("submission_id", "request_id", "idempotency_key")
            ),
        ]

    def __str__(self) -> str:
        return self.submission_id

    @property
    def has_begun(self) -> bool:
        return self.started_version is not None

    @property
    def stopped_by_handover(self) -> bool:
        """A person answers a customer in the agent's place, but nobody does the work of the site's turns."""
        return self.error in HANDOVER_CAUSES and self.source not in FROM_CUSTOMERS

    @property
    def can_retry(self) -> bool:
        return self.status == Status.ERROR or self.stopped_by_handover

    @property
    def queued_at(self) -> datetime:
        return self.retried_at or self.created_at

    @property
    def typed_message_ids(self) -> list[str]:
        return [message["id"] for message in self.messages] if self.typed else []

    @property
    def public_error(self) -> str | None:
        return public_error(self.error) if self.status == Status.ERROR else None

    @property
    def attempts_without_progress(self) -> int:
        return max(self.attempts - self.progressed_in_attempt - 1, 0)

    @property
    def result(self) -> TurnResult | None:
        """The outcome, once there is one."""
        if self.is_open:
            return None
        return TurnResult(
            request_id=self.request_id,
            status=str(self.status),
            error=self.error or None,
            message=self.reply,
            continuation=self.continuation,
            finish_reason=self.finish_reason or None,
        )

    def chunk_bodies(self, since: int = 0) -> list[str]:
        """The JSON of its chunks, from number `since` on."""
        bodies: list[str] = []
        for end, lines in _batches(self.pk, since):
            bodies += lines.split("\n")[since + len(bodies) - end :]
        return bodies

    def reopen(self, **fields: Any) -> None:
        """Put this turn back in the queue, with its count of attempts reset and its failure on record."""
        self.chunks.all().delete()
        self.steps.all().delete()  # Replayed, they would fail in the same way.
        Submission.objects.filter(pk=self.pk).update(
            **{
                "status": Status.PENDING,
                "lease_token": None,
                "claimable_at": Now(),
                "overdue": False,
                "earlier_failures": self.failures_so_far(),
                "retried_at": timezone.now(),
                "started_at": None,
                **dict.fromkeys(["claims", "handovers", "progressed_in_attempt"], 0),
                **dict.fromkeys(["error", "traceback", "finish_reason"], ""),
                **dict.fromkeys(
                    ["reply", "finished_at", "started_version", "ended_version", "interrupted_at_chunk"]
                ),
                **fields,
            }
        )
        self.refresh_from_db()

    def wait(self, *, timeout: float | None = None) -> TurnResult:
        """Block until the turn ends. On `TimeoutError` the turn goes on."""
        return cast(TurnResult, operations.runtime.wait(self, timeout))

    async def await_result(self, *, timeout: float | None = None) -> TurnResult:
        """The async variant of `wait`, whose usual name is a keyword."""
        return cast(TurnResult, await operations.runtime.await_result(self, timeout))

    def retry(self) -> bool:
        """Repeat a turn that failed or that a hand-over stopped, and its callback. False for any other."""
        return operations.runtime.retry(self)

    async def aretry(self) -> bool:
        return await sync_to_async(self.retry)()


@prepared.select
def turns_named(conversation: int, name: str, *, field: str) -> SubmissionQuerySet:
    return Submission.objects.filter(conversation=conversation, **{field: name})


@prepared.select
def _batches(submission: int, since: int) -> models.QuerySet[Any, tuple[int, str]]:
    rows: models.QuerySet[Any] = apps.get_model("agents_app", "ChunkBatch").objects.order_by("end")
    return rows.filter(submission=submission, end__gt=since).values_list("end", "lines")
