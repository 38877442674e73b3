from django.db import models

from agents_app.models.base import PrimaryQuerySet


class UsageSubtotal(models.Model):
    """What a large group's usage rows add up to, from `since` to before `until`. It is only a cache."""

    group = models.TextField()
    since = models.DateTimeField()
    until = models.DateTimeField()
    tokens = models.BigIntegerField()
    cost = models.DecimalField(max_digits=20, decimal_places=9)

    objects = PrimaryQuerySet["UsageSubtotal"].as_manager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["since", "group"], name="agents_one_usage_subtotal")]

    def __str__(self) -> str:
        return f"{self.group} since {self.since}"
