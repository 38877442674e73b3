from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Self
from zoneinfo import ZoneInfo

from cronsim import CronSim
from django.db import models
from django.db.models import OuterRef, Subquery
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models.base import JSONTextField, PrimaryQuerySet
from agents_app.models.conversation import ERASED_WITH_IT, Conversation
from agents_app.models.fiber import Fiber
from agents_app.wire.messages import new_id
from agents_app.wire.text import MAX_ID_LENGTH


class ScheduleQuerySet(PrimaryQuerySet["Schedule"]):
    def due(self, now: datetime) -> Self:
        """One whose last run is still open stays overdue, so a slow callback cannot pile runs up."""
        last_run = Fiber.objects.open().filter(
            conversation=OuterRef("conversation"), lane=OuterRef("schedule_id")
        )
        # NOT EXISTS would be planned as a join, which reads all open fibers for each schedule in a burst.
        idle = self.alias(open_fiber=Subquery(last_run.values("pk")[:1])).filter(open_fiber__isnull=True)
        return idle.filter(paused=False, next_run_at__lte=now).order_by("next_run_at")


class Schedule(models.Model):
    """A callback to run later: once, on an interval or by cron. Its runs are fibers, in one lane."""

    conversation = models.ForeignKey(
        Conversation, on_delete=ERASED_WITH_IT, related_name="schedules", db_index=False
    )
    schedule_id = models.CharField(_("schedule id"), max_length=32, default=new_id, editable=False)
    name = models.CharField(_("name"), max_length=MAX_ID_LENGTH, blank=True)
    key = models.CharField(max_length=64, editable=False)  # A digest of what makes two calls the same.
    callback = models.CharField(_("callback"), max_length=MAX_ID_LENGTH)
    payload = JSONTextField(_("payload"), null=True, blank=True)
    max_attempts = models.PositiveIntegerField(editable=False)
    source = models.CharField(_("source"), max_length=16, default="schedule")  # That of the turns it starts.
    cron = models.CharField(_("cron"), max_length=MAX_ID_LENGTH, blank=True)
    tz = models.CharField(_("time zone"), max_length=64, blank=True)
    interval = models.DurationField(_("interval"), null=True, blank=True)
    grace = models.DurationField(_("grace"), null=True, blank=True)  # How late a run may start.
    next_run_at = models.DateTimeField(_("next run"))
    last_run_at = models.DateTimeField(_("last run"), null=True, blank=True)
    paused = models.BooleanField(_("paused"), default=False)
    error = models.TextField(_("error"), blank=True)  # Why it paused itself.
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)

    objects = ScheduleQuerySet.as_manager()

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ("view", "change")
        indexes = [
            models.Index(fields=["next_run_at"], condition=models.Q(paused=False), name="agents_schedule_due")
        ]
        constraints = [
            models.UniqueConstraint(fields=["conversation", "key"], name="agents_one_schedule_per_key")
        ]

    def __str__(self) -> str:
        return self.name or self.callback

    @property
    def repeats(self) -> bool:
        return bool(self.cron or self.interval)

    def first_after(self, now: datetime) -> datetime:
        """The first occurrence of a repeating schedule that is later than `now`."""
        if self.interval:  # Counted from the last due time, so that lateness does not add up.
            return self.next_run_at + self.interval * max((now - self.next_run_at) // self.interval + 1, 0)
        return _first_occurrence(self.cron, self.tz, now.astimezone(UTC))

    def latest_due(self, now: datetime) -> datetime:
        """Which occurrence an overdue schedule's one run stands for: the newest that has passed."""
        if self.interval:
            return self.first_after(now) - self.interval
        if not self.cron or self.first_after(self.next_run_at) > now:
            return self.next_run_at
        earlier = CronSim(self.cron, (now + timedelta(seconds=1)).astimezone(ZoneInfo(self.tz)), reverse=True)
        return next(utc for at in earlier if (utc := at.astimezone(UTC)) <= now)


@lru_cache(256)  # Schedules that fall due together mostly have the same times.
def _first_occurrence(cron: str, tz: str, now: datetime) -> datetime:
    # Inside an hour that the clocks repeat, cronsim can give an instant that has passed.
    occurrences = (at.astimezone(UTC) for at in CronSim(cron, now.astimezone(ZoneInfo(tz))))
    if (found := next((at for at in occurrences if at > now), None)) is None:
        raise ValueError("It never comes due.")
    return found
