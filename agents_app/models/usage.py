from decimal import Decimal
from typing import NamedTuple

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import models
from django.db.models import F, Q, Sum
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models.base import PrimaryQuerySet
from agents_app.models.conversation import Conversation
from agents_app.models.submission import Submission
from agents_app.wire.text import MAX_ID_LENGTH


class Totals(NamedTuple):
    tokens: int
    cost: Decimal


class UsageQuerySet(PrimaryQuerySet["Usage"]):
    def totals(self) -> Totals:
        sums = self.aggregate(tokens=Sum(F("input_tokens") + F("output_tokens")), dollars=Sum("cost"))
        return Totals(sums["tokens"] or 0, sums["dollars"] or Decimal(0))

    async def atotals(self) -> Totals:
        return await sync_to_async(self.totals)()


class Usage(models.Model):
    """One request to a model. The row is written first, with an estimate, so that no crash can hide it."""

    # NULL once the conversation is erased: the money was spent all the same. See `erasure`.
    conversation = models.ForeignKey(
        Conversation, null=True, blank=True, on_delete=models.DO_NOTHING, related_name="usage", db_index=False
    )
    # The agent of an erased conversation, so that its totals stay the same too.
    erased_agent = models.CharField(max_length=100, blank=True, default="", db_default="", editable=False)
    submission = models.ForeignKey(
        Submission, null=True, blank=True, on_delete=models.SET_NULL, related_name="usage"
    )
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        verbose_name=_("owner"),
        null=True,
        blank=True,
        on_delete=models.SET_NULL,
        db_constraint=False,
        db_index=False,
        related_name="+",
    )
    # A copy of its conversation's, which outlives the conversation.
    tenant = models.CharField(_("tenant"), max_length=MAX_ID_LENGTH, blank=True, default="", db_default="")
    for_visitor = models.BooleanField(_("for a visitor"), default=False, db_default=False, editable=False)
    request_id = models.UUIDField(unique=True, editable=False)
    provider = models.CharField(_("provider"), max_length=MAX_ID_LENGTH)
    model = models.CharField(_("model"), max_length=MAX_ID_LENGTH)
    input_tokens = models.BigIntegerField(_("input tokens"), default=0)
    output_tokens = models.BigIntegerField(_("output tokens"), default=0)
    # Of the input tokens, those that the provider read from its prompt cache, and those that it wrote to it.
    cache_read_tokens = models.BigIntegerField(_("tokens read from the cache"), default=0, db_default=0)
    cache_write_tokens = models.BigIntegerField(_("tokens written to the cache"), default=0, db_default=0)
    # In US dollars, and NULL for a model with no known price.
    cost = models.DecimalField(_("cost"), max_digits=15, decimal_places=9, null=True, blank=True)
    estimated = models.BooleanField(_("estimated"), default=True)
    # The length of the turn's chunk log as the request began. Set only until its end is recorded.
    open_at_chunk = models.PositiveIntegerField(null=True, blank=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False, db_index=True)

    objects = UsageQuerySet.as_manager()

    class Meta:
        verbose_name = _("model call")
        verbose_name_plural = _("usage")
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["conversation", "created_at"], name="agents_conversation_usage"),
            models.Index(fields=["owner", "created_at"], name="agents_owner_usage"),
            models.Index(fields=["created_at"], condition=Q(for_visitor=True), name="agents_visitors_usage"),
            models.Index(fields=["tenant", "created_at"], name="agents_tenant_usage"),
            models.Index(
                fields=["created_at"],
                condition=Q(conversation=None, owner__isnull=False),
                name="agents_erased_owned_usage",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.provider}:{self.model}"
