from typing import Any, Self

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models import prepared
from agents_app.models.base import JSONTextField, PrimaryQuerySet
from agents_app.models.conversation import ERASED_WITH_IT, Conversation
from agents_app.models.submission import Action, Submission
from agents_app.wire.messages import call_that_gave, given_by
from agents_app.wire.reply import Reply
from agents_app.wire.text import MAX_ID_LENGTH, Json


class CallStatus(models.TextChoices):
    NEEDS_APPROVAL = "needs_approval", _("awaiting approval")
    NEEDS_RESULT = "needs_result", _("awaiting the client")
    READY = "ready", _("ready to run")
    RUNNING = "running", _("running")
    DONE = "done", _("done")
    FAILED = "failed", _("failed")
    DENIED = "denied", _("denied")


AWAITING_ANSWER = (CallStatus.NEEDS_APPROVAL, CallStatus.NEEDS_RESULT)
UNFINISHED = (*AWAITING_ANSWER, CallStatus.READY, CallStatus.RUNNING)


class ToolCallQuerySet(PrimaryQuerySet["ToolCall"]):
    def awaiting_answer(self) -> Self:
        return self.filter(expires_at__isnull=False)

    def approvals(self) -> Self:
        return self.awaiting_answer().filter(status=CallStatus.NEEDS_APPROVAL).order_by("pk")

    def expired(self) -> Self:
        return self.filter(expires_at__lte=Now())

    def unfinished(self) -> Self:
        return self.filter(status__in=UNFINISHED)

    def all_answered(self, message_id: str) -> list["ToolCall"]:
        """The calls that a reply was waiting for, or an empty list if any of them is still pending."""
        calls = list(self.filter(message_id=message_id, holds_reply=True).order_by("pk"))
        return [] if any(call.status in AWAITING_ANSWER for call in calls) else calls


class ToolCall(models.Model):
    """A call that the model made. This row, never a message, says what may run and what has."""

    conversation = models.ForeignKey(
        Conversation, on_delete=ERASED_WITH_IT, related_name="tool_calls", db_index=False
    )
    submission = models.ForeignKey(Submission, on_delete=models.CASCADE, related_name="tool_calls")
    message_id = models.CharField(max_length=MAX_ID_LENGTH)
    call_id = models.CharField(_("call id"), max_length=MAX_ID_LENGTH)
    tool = models.CharField(_("tool"), max_length=MAX_ID_LENGTH)
    arguments = JSONTextField(_("arguments"), null=True, blank=True)
    provider_metadata = JSONTextField(null=True, blank=True)
    status = models.CharField(_("status"), max_length=16, choices=CallStatus)
    output = JSONTextField(_("result"), null=True, blank=True)  # For a failed call, the safe text.
    parts = JSONTextField(null=True, blank=True, editable=False)  # The result's files and sources.
    error = models.TextField(_("error"), blank=True)
    traceback = models.TextField(_("traceback"), blank=True)

    needs_approval = models.BooleanField(default=False, editable=False)
    permission = models.CharField(_("permission"), max_length=MAX_ID_LENGTH, blank=True)
    allow_self_approval = models.BooleanField(default=True, db_default=True, editable=False)
    expires_at = models.DateTimeField(_("expires"), null=True, blank=True)  # Set while the call is pending.
    approved = models.BooleanField(_("approved"), null=True, blank=True)
    answered_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        verbose_name=_("answered by"),
        null=True,
        blank=True,
        on_delete=models.SET_NULL,
        related_name="+",
    )
    answered_at = models.DateTimeField(_("answered"), null=True, blank=True)
    # True for a pending call until one continuation has been queued for all the calls of its message.
    holds_reply = models.BooleanField(default=False, editable=False)
    auto_continue = models.BooleanField(default=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)

    objects = ToolCallQuerySet.as_manager()

    class Meta:
        verbose_name = _("tool call")
        verbose_name_plural = _("tool calls")
        default_permissions = ()
        indexes = [
            models.Index(fields=["id"], condition=Q(needs_approval=True), name="agents_approvals"),
            models.Index(fields=["conversation", "message_id"], name="agents_calls_of_message"),
            models.Index(
                fields=["expires_at"], condition=Q(expires_at__isnull=False), name="agents_questions"
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["conversation", "call_id"], name="agents_one_call_per_id"),
            models.CheckConstraint(
                condition=Q(status__in=AWAITING_ANSWER, expires_at__isnull=False)
                | (~Q(status__in=AWAITING_ANSWER) & Q(expires_at=None)),
                name="agents_open_questions_expire",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.tool} {self.call_id}"

    def move_to(self, status: CallStatus, **fields: Any) -> None:
        fields = {"status": status, "expires_at": None, **fields}
        ToolCall.objects.filter(pk=self.pk).update(**fields)
        for name, value in fields.items():
            setattr(self, name, value)

    def chunks_missing_from(self, reply: Reply) -> list[Json]:
        """The chunks that bring a reply up to what the row says."""
        chunks = self._chunks_since(reply.tool_state(self.call_id))
        if self.parts:
            present = sum(call_that_gave(part) == self.call_id for part in reply.message["parts"])
            chunks += [given_by(self.call_id, part) for part in self.parts[present:]]
        return chunks

    def _chunks_since(self, state: str | None) -> list[Json]:
        """The chunks that bring this call's part from `state` to what the row says."""
        ids = {"toolCallId": self.call_id}
        approval = {**ids, "approvalId": self.call_id}
        path: list[tuple[str, Json]] = [("input-available", self._input_chunk())]
        if self.needs_approval:
            path.append(("approval-requested", {"type": "tool-approval-request", **approval}))
        if self.approved is not None:
            answer = {"type": "tool-approval-response", **approval, "approved": self.approved}
            path.append(("approval-responded", answer))
        if outcome := self.outcome_chunk():
            path.append((outcome["type"].removeprefix("tool-"), outcome))
        states = [reached for reached, _ in path]
        return [chunk for _, chunk in path[states.index(state) + 1 if state in states else 0 :]]

    def outcome_chunk(self) -> Json | None:
        outcomes: dict[str, Json] = {
            CallStatus.DONE: {"type": "tool-output-available", "output": self.output},
            CallStatus.FAILED: {"type": "tool-output-error", "errorText": self.output},
            CallStatus.DENIED: {"type": "tool-output-denied"},
        }
        return {**outcomes[self.status], "toolCallId": self.call_id} if self.status in outcomes else None

    def _input_chunk(self) -> Json:
        chunk = {"type": "tool-input-available", "toolCallId": self.call_id, "toolName": self.tool}
        metadata = {"providerMetadata": self.provider_metadata} if self.provider_metadata else {}
        return {**chunk, "input": self.arguments, **metadata}


def calls_concerning(turn: Submission) -> list[ToolCall]:
    """The calls that a turn must finish: those of its reply, and those whose answers it was queued for."""
    message_ids = [turn.reply_id, turn.target] if turn.action == Action.ANSWER else [turn.reply_id]
    return _of_messages(turn.conversation_id, message_ids)


@prepared.select
def _of_messages(conversation: int, message_ids: list[str]) -> ToolCallQuerySet:
    return ToolCall.objects.filter(conversation=conversation, message_id__in=message_ids).order_by("pk")
