from django.db import models
from django.utils import timezone

from agents_app.models.base import PrimaryQuerySet


class Kind(models.TextChoices):
    SEND = "send"
    CREATE = "create"
    END = "end"
    """The visitor signed in or out. A session in a signed cookie has no row whose deletion could say so."""


class VisitorEvent(models.Model):
    """Something that a visitor did. It outlives their conversations, so deleting one resets no limit."""

    kind = models.CharField(max_length=16, choices=Kind)
    visitor = models.CharField(max_length=32)
    network = models.CharField(max_length=32, blank=True)  # A keyed hash of the IP address.
    created_at = models.DateTimeField(default=timezone.now)

    objects = PrimaryQuerySet["VisitorEvent"].as_manager()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["visitor", "kind", "created_at"], name="agents_visitor_events"),
            models.Index(fields=["network", "kind", "created_at"], name="agents_network_events"),
            models.Index(fields=["kind", "created_at"], name="agents_old_visitor_events"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} at {self.created_at}"
