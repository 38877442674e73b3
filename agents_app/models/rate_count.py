from django.db import models

from agents_app.models.base import PrimaryQuerySet


class RateCountQuerySet(PrimaryQuerySet["RateCount"]):
    def take(self, key: str, minute: int, limit: int) -> bool:
        """Count one more, unless the limit has been reached. Simultaneous calls cannot exceed it."""
        self.bulk_create([RateCount(key=key, minute=minute)], ignore_conflicts=True)
        return bool(self.filter(key=key, minute=minute, count__lt=limit).update(count=models.F("count") + 1))


class RateCount(models.Model):
    """How often somebody did something in one minute. Rows that they can delete could not tell."""

    key = models.CharField(max_length=255)
    minute = models.BigIntegerField()  # From the epoch.
    count = models.PositiveIntegerField(default=0)

    objects = RateCountQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["minute", "key"], name="agents_one_rate_count")]

    def __str__(self) -> str:
        return self.key
