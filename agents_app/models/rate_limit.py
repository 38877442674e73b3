import time
from datetime import UTC, datetime
from typing import Self

from django.db import models
from django.db.models.functions import Now

from agents_app.models.base import JSONTextField, PrimaryQuerySet
from agents_app.wire.text import MAX_ID_LENGTH

DOUBLING_SECONDS = 10  # After a pause, the pace doubles this often.


class RateLimitQuerySet(PrimaryQuerySet["RateLimit"]):
    def timed(self) -> Self:
        """With the database's time, which a row needs for `now`."""
        return self.annotate(read_at=Now())

    def active(self) -> Self:
        return self.filter(models.Q(active_until__gt=Now()) | models.Q(backlog__isnull=False))


class RateLimit(models.Model):
    """What all processes know of one API key's limit with a provider.

    Times that are floats are seconds since 1970, on the database's clock.
    """

    digest = models.CharField(max_length=32, primary_key=True)  # Of the name, the address and the key.
    name = models.CharField(max_length=MAX_ID_LENGTH)  # A provider, or a provider and a model.
    # Until when the requests and the tokens that were sent so far use up the limit.
    requests_until = models.FloatField(default=0)
    tokens_until = models.FloatField(default=0)
    spacing = models.FloatField(default=0)  # How many seconds of the declared limit the last request took.

    paused_until = models.FloatField(default=0)
    spacing_after_pause = models.FloatField(default=0)
    refusing_since = models.FloatField(null=True, blank=True)  # The first refusal since the last answer.

    # The kinds of work that are postponed before they start: see `runtime.pacing.backlog`.
    backlog = JSONTextField(null=True, blank=True)
    woken_at = models.FloatField(default=0)
    active_until = models.DateTimeField(db_default=Now())  # Runners watch the row until then.

    objects = RateLimitQuerySet.as_manager()

    read_at: datetime

    class Meta:
        default_permissions = ()

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self._loaded = time.monotonic()

    def __str__(self) -> str:
        return self.name

    @property
    def now(self) -> float:
        read_at = self.read_at.replace(tzinfo=self.read_at.tzinfo or UTC)
        return read_at.timestamp() + time.monotonic() - self._loaded

    @property
    def paused_for(self) -> float:
        return max(self.paused_until - self.now, 0)

    @property
    def used_for(self) -> float:
        return max(max(self.requests_until, self.tokens_until) - self.now, 0)

    @property
    def wait(self) -> float:
        """Seconds until a background request may go."""
        return max(self.paused_for, self.used_for)

    @property
    def slowed_spacing(self) -> float:
        """The time between requests that refusals call for."""
        doublings = max(self.now - self.paused_until, 0) / DOUBLING_SECONDS
        return float(self.spacing_after_pause * 0.5**doublings)
