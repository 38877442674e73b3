from django.db import models

from agents_app.models.base import JSONTextField, PrimaryQuerySet
from agents_app.models.submission import Submission


class TurnStep(models.Model):
    """The result of a step of a `pydantic_agent`, which it is given again after a crash."""

    # Version 0.1.0 deletes a submission without its steps, which a constraint would refuse. See `pruning`.
    submission = models.ForeignKey(
        Submission, on_delete=models.CASCADE, related_name="steps", db_index=False, db_constraint=False
    )
    key = models.CharField(max_length=64)
    name = models.TextField()
    value = JSONTextField(null=True, blank=True)
    reply_steps = models.PositiveIntegerField()  # How many steps the reply had begun by then.

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["submission", "key"], name="agents_steps_stored_once")]

    def __str__(self) -> str:
        return self.name
