from typing import Self

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models.base import JSONTextField, PrimaryQuerySet
from agents_app.models.conversation import ERASED_WITH_IT, Conversation
from agents_app.wire.text import MAX_ID_LENGTH, Json

BATCH = 500  # Keeps every statement under SQLite's limit on parameters.

IS_PINNED = models.Q(role="system") | models.Q(is_note=True)
"""Messages that stay in prompts however old they are."""


class MessageQuerySet(PrimaryQuerySet["Message"]):
    def visible(self) -> Self:
        return self.filter(internal=False)

    def history(self, last: int | None = None) -> list[Json]:
        """The messages themselves, oldest first."""
        return list(self.order_by("-pk").values_list("data", flat=True)[:last])[::-1]

    def before_last(self, count: int) -> Self:
        return self.filter(pk__lte=self.order_by("-pk").values("pk")[count : count + 1])


class Message(models.Model):
    """One `UIMessage`. Rows are appended under the conversation's lock, so `id` orders the history."""

    conversation = models.ForeignKey(
        Conversation, on_delete=ERASED_WITH_IT, related_name="messages", db_index=False
    )
    message_id = models.CharField(max_length=MAX_ID_LENGTH)
    role = models.CharField(_("role"), max_length=16)
    data = JSONTextField()
    internal = models.BooleanField(_("internal"), default=False)
    # An internal message that was stored as context, and not as a turn's input.
    is_note = models.BooleanField(default=False, db_default=False, editable=False)
    typed = models.BooleanField(_("typed by a client"), default=False)
    # The conversation's version when a tool's answer last changed this row in place.
    answered_version = models.BigIntegerField(null=True, blank=True, editable=False)
    # How the reply ended, if not well. It is kept out of `data`, which the model and the site's code read.
    outcome = JSONTextField(null=True, blank=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)

    objects = MessageQuerySet.as_manager()

    class Meta:
        verbose_name = _("message")
        verbose_name_plural = _("messages")
        default_permissions = ()
        indexes = [
            models.Index(fields=["conversation", "id"], name="agents_history"),
            models.Index(fields=["conversation", "id"], condition=IS_PINNED, name="agents_pinned"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["conversation", "message_id"], name="agents_one_message_per_id")
        ]

    def __str__(self) -> str:
        return self.message_id
