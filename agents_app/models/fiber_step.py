from typing import Self

from django.db import models
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from agents_app.models.base import JSONTextField, PrimaryQuerySet
from agents_app.models.fiber import Fiber
from agents_app.wire.text import MAX_ID_LENGTH


class StepKind(models.TextChoices):
    STEP = "step", _("step")
    SLEEP = "sleep", _("sleep")
    EVENT = "event", _("event")


class Outcome(models.TextChoices):
    OPEN = "open", _("open")
    DONE = "done", _("done")
    FAILED = "failed", _("failed")  # For an event: it did not come in time.


class FiberStepQuerySet(PrimaryQuerySet["FiberStep"]):
    def overdue(self) -> Self:
        return self.filter(outcome=Outcome.OPEN, wake_at__lte=Now())


class FiberStep(models.Model):
    """The stored outcome of a workflow's step, sleep or event. A rerun of the workflow reads it back."""

    fiber = models.ForeignKey(Fiber, on_delete=models.CASCADE, related_name="steps", db_index=False)
    kind = models.CharField(_("kind"), max_length=8, choices=StepKind)
    name = models.CharField(_("name"), max_length=MAX_ID_LENGTH)
    outcome = models.CharField(_("outcome"), max_length=8, choices=Outcome, default=Outcome.OPEN)
    value = JSONTextField(_("result"), null=True, blank=True)
    wake_at = models.DateTimeField(_("wakes"), null=True, blank=True)
    failures = models.PositiveIntegerField(_("failures"), default=0)
    error = models.TextField(_("error"), blank=True)
    traceback = models.TextField(_("traceback"), blank=True)

    objects = FiberStepQuerySet.as_manager()

    class Meta:
        verbose_name = _("step")
        verbose_name_plural = _("steps")
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["fiber", "kind", "name"], name="agents_one_step_per_name")
        ]

    def __str__(self) -> str:
        return self.name
