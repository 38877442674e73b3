"""The overview's figures: a period cut into equal slots, from four grouped queries."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import Count, DateTimeField, FloatField, Func, IntegerField, Q, Sum, Value
from django.db.models.functions import Cast, Coalesce, Floor, Greatest, Least
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.models import Fiber, Status, Submission, Usage
from agents_app.runtime.conversations.tenants import Tenants, within


class Period(NamedTuple):
    label: Any
    slot_label: Any
    slots: int
    length: timedelta
    """Of a slot."""


PERIODS = {
    "hour": Period(_("Past hour"), _("2 minutes"), 30, timedelta(minutes=2)),
    "day": Period(_("Past 24 hours"), _("an hour"), 24, timedelta(hours=1)),
    "week": Period(_("Past 7 days"), _("6 hours"), 28, timedelta(hours=6)),
}


@dataclass
class Slot:
    start: datetime
    turns: int = 0
    failed_turns: int = 0
    failed_fibers: int = 0
    timed: int = 0
    """How many of the turns had started, and so count towards the two sums of seconds."""
    waited: float = 0
    ran: float = 0
    backlog: int = 0
    """The turns that were open as the slot ended."""
    cost: Decimal = Decimal(0)
    unpriced: int = 0


class Seconds(Func):
    """An instant as a number. Django's own date arithmetic calls Python for each of SQLite's rows."""

    template = "date_part('epoch', %(expressions)s)"
    output_field = FloatField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="(julianday(%(expressions)s) * 86400)")


def measure(period: Period, tenants: Tenants = None) -> list[Slot]:
    now = timezone.now().replace(second=0, microsecond=0)
    by_hours = period.length >= timedelta(hours=1)
    end = now.replace(minute=0) + timedelta(hours=1) if by_hours else now + timedelta(minutes=1)
    start = end - period.length * period.slots
    slots = [Slot(start + period.length * index) for index in range(period.slots)]

    origin = Seconds(Cast(Value(start), DateTimeField()))  # Or PostgreSQL would take a naive time for UTC.

    def place(field: str) -> Cast:
        position = Floor((Seconds(field) - origin) / period.length.total_seconds())
        return Cast(Least(Greatest(position, 0.0), period.slots - 1.0), IntegerField())

    turns = within(Submission.objects.all(), tenants).alias(queued=Coalesce("retried_at", "created_at"))
    ended = turns.filter(finished_at__gte=start)
    for group in ended.values(born=place("queued"), at=place("finished_at")).annotate(
        turns=Count("*"),
        failed=Count("pk", filter=Q(status=Status.ERROR)),
        timed=Count("started_at"),
        waited=Sum(Seconds("started_at") - Seconds("queued"), default=0),
        ran=Sum(Seconds("finished_at") - Seconds("started_at"), default=0),
    ):
        slot = slots[group["at"]]
        slot.turns += group["turns"]
        slot.failed_turns += group["failed"]
        slot.timed += group["timed"]
        slot.waited += group["waited"]
        slot.ran += group["ran"]
        for earlier in slots[group["born"] : group["at"]]:
            earlier.backlog += group["turns"]
    for born, count in turns.all_open().values_list(place("queued")).annotate(Count("pk")):
        for slot in slots[born:]:
            slot.backlog += count
    failed = Fiber.objects.filter(finished_at__gte=start, status__in=[Status.ERROR, Status.INTERRUPTED])
    for at, count in within(failed, tenants).values_list(place("finished_at")).annotate(Count("pk")):
        slots[at].failed_fibers += count
    calls = within(Usage.objects.filter(created_at__gte=start), tenants).values_list(place("created_at"))
    for at, cost, unpriced in calls.annotate(Sum("cost"), unpriced=Count("pk", filter=Q(cost=None))):
        slots[at].cost += cost or 0
        slots[at].unpriced += unpriced
    return slots
