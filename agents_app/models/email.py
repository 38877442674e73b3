from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models.base import PrimaryQuerySet
from agents_app.models.conversation import ERASED_WITH_IT, Conversation


class ReceivedEmailQuerySet(PrimaryQuerySet["ReceivedEmail"]):
    pass


class ReceivedEmail(models.Model):
    """A mail as it arrived. The fiber that handles it has its `key` for a payload."""

    conversation = models.ForeignKey(Conversation, on_delete=ERASED_WITH_IT, related_name="emails")
    key = models.CharField(max_length=64, editable=False)  # A digest of what makes two mails the same.
    recipient = models.TextField(_("recipient"))  # The address that led to this conversation.
    raw = models.BinaryField(_("raw message"))
    # If `STORAGE` has the mail, its reference. `raw` is then empty.
    file = models.CharField(max_length=64, blank=True, default="", db_default="", editable=False)
    # Copies, so that a list of mail need not be parsed.
    message_id = models.TextField(_("message id"), blank=True)
    sender = models.TextField(_("sender"), blank=True)
    subject = models.TextField(_("subject"), blank=True)
    automatic = models.BooleanField(_("automatic"), default=False)
    received_at = models.DateTimeField(_("received"), default=timezone.now, editable=False, db_index=True)

    objects = ReceivedEmailQuerySet.as_manager()

    class Meta:
        verbose_name = _("received email")
        verbose_name_plural = _("received emails")
        default_permissions = ("view",)
        constraints = [
            models.UniqueConstraint(fields=["key", "conversation"], name="agents_one_email_per_key")
        ]

    def __str__(self) -> str:
        return self.subject or self.message_id or self.key
