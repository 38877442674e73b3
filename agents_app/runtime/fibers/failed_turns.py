"""Retries a failed turn, together with the callback that was to use its reply."""

from agents_app.models import Fiber, Status, Submission
from agents_app.models.fiber import Kind
from agents_app.runtime.fibers import jobs
from agents_app.runtime.process import db
from agents_app.runtime.turns import submitting

SAFE_TO_REPEAT = (Kind.EMAIL, Kind.SCHEDULE, Kind.QUEUE, Kind.WORKFLOW)


def retry(submission: Submission) -> bool:
    """The callback finds the turn by its idempotency key, as in any repeat, and goes on to send the reply."""
    with db.atomic():
        submission.refresh_from_db()
        callback = _callback_stopped_by(submission) if submission.can_retry else None
        if (retried := submitting.retry(submission)) and callback:
            jobs.resume(callback, statuses=[callback.status])
        return retried


def _callback_stopped_by(turn: Submission) -> Fiber | None:
    """The ended fiber whose last turn this is, if it failed, or saw the turn fail and returned."""
    if turn.origin_fiber is None:
        return None
    fibers = Fiber.objects.filter(pk=turn.origin_fiber, kind__in=SAFE_TO_REPEAT).exclude(finished_at=None)
    fiber = fibers.only("conversation", "kind", "status", "finished_at").first()
    if fiber is None or Submission.objects.filter(origin_fiber=fiber.pk, pk__gt=turn.pk).exists():
        return None
    assert fiber.finished_at
    assert turn.finished_at
    waited, failed = fiber.finished_at >= turn.finished_at, fiber.status == Status.ERROR
    if fiber.kind == Kind.WORKFLOW:  # It repeats only its last step, which must be the one that waited.
        return fiber if failed and waited else None
    return fiber if failed or (fiber.status == Status.COMPLETED and waited) else None
