from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db.models import F
from django.utils import timezone

from agents_app.models import Fiber, FiberStep, Submission, ToolCall
from agents_app.runtime.definitions import arguments
from agents_app.runtime.process import clock


class Clock:
    def now(self) -> datetime:
        return clock.now()

    def advance(self, duration: float | timedelta) -> None:
        """Let time pass. What then falls due runs at the next `drain()`."""
        passed = timedelta(seconds=arguments.seconds(duration, "The time to pass"))
        clock.ahead += passed
        # These use the database's clock, which cannot be moved, so move their deadlines instead.
        for model in (Submission, Fiber):
            model.objects.open().filter(lease_token=None).update(claimable_at=F("claimable_at") - passed)
        FiberStep.objects.update(wake_at=F("wake_at") - passed)
        ToolCall.objects.awaiting_answer().update(expires_at=F("expires_at") - passed)


@contextmanager
def schedule_clock(start: datetime | None = None) -> Iterator[Clock]:
    """A clock for schedules, sleeps, retries, approvals and budgets. `timezone.now()` is left alone."""
    before = clock.ahead
    if start is not None:
        clock.ahead = start - timezone.now()
    try:
        yield Clock()
    finally:
        clock.ahead = before
