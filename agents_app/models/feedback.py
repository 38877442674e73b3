from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models.base import PrimaryQuerySet
from agents_app.models.conversation import ERASED_WITH_IT, Conversation
from agents_app.models.submission import Submission
from agents_app.wire.text import MAX_ID_LENGTH


class Rating(models.TextChoices):
    UP = "up", _("good")
    DOWN = "down", _("bad")


class FeedbackQuerySet(PrimaryQuerySet["Feedback"]):
    pass


class Feedback(models.Model):
    """What one person thinks of one reply. It outlives the reply, since a bad one is often regenerated."""

    # No constraints in the database: version 0.1 deletes these rows' targets without knowing of this table.
    conversation = models.ForeignKey(
        Conversation, on_delete=ERASED_WITH_IT, related_name="feedback", db_index=False, db_constraint=False
    )
    submission = models.ForeignKey(
        Submission,
        verbose_name=_("turn"),
        null=True,
        blank=True,
        on_delete=models.SET_NULL,
        related_name="feedback",
        db_constraint=False,
    )
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        verbose_name=_("user"),
        null=True,
        blank=True,
        on_delete=models.CASCADE,
        related_name="+",
        db_constraint=False,
    )
    message_id = models.CharField(max_length=MAX_ID_LENGTH)
    rating = models.CharField(_("rating"), max_length=4, choices=Rating)
    comment = models.TextField(_("comment"), blank=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    updated_at = models.DateTimeField(_("last change"), auto_now=True)

    objects = FeedbackQuerySet.as_manager()

    class Meta:
        verbose_name = _("feedback")
        verbose_name_plural = _("feedback")
        default_permissions = ("view", "delete")
        constraints = [
            models.UniqueConstraint(
                fields=["conversation", "message_id", "user"], name="agents_one_feedback_per_user"
            )
        ]

    def __str__(self) -> str:
        return f"{self.rating} on {self.message_id}"
