from typing import Self

from django.db import models
from django.db.models.functions import Now

from agents_app.models.base import PrimaryQuerySet, from_now
from agents_app.wire.text import MAX_ID_LENGTH

EVERY_SECONDS = 10
MISSES = 3


class Role(models.TextChoices):
    RUNNER = "runner"
    BEAT = "beat"
    HOLDER = "holder"  # Of leases, and of the lock that shows it to be alive.


class ProcessQuerySet(PrimaryQuerySet["Process"]):
    def alive(self) -> Self:
        return self.filter(seen_at__gt=from_now(-EVERY_SECONDS * MISSES))

    def has_runner(self) -> bool:
        return self.alive().filter(role=Role.RUNNER).exists()

    def record(self, role: Role, name: str) -> None:
        process = Process(role=role, name=name[-MAX_ID_LENGTH:], seen_at=Now())
        self.bulk_create(
            [process], update_conflicts=True, unique_fields=["role", "name"], update_fields=["seen_at"]
        )


class Process(models.Model):
    """Records that a process is alive. No stored work depends on it."""

    role = models.CharField(max_length=16, choices=Role)
    name = models.CharField(max_length=MAX_ID_LENGTH)
    seen_at = models.DateTimeField()

    objects = ProcessQuerySet.as_manager()

    class Meta:
        db_table = "agents_app_pulse"  # As version 0.1.0 named it.
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["role", "name"], name="agents_one_pulse")]

    def __str__(self) -> str:
        return f"{self.role} {self.name}"
