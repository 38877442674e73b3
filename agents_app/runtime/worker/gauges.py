"""Gauges of the work that is waiting. Only an SDK calls them, so a site that has none makes no query."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

from django.db.models import Count, Q
from django.db.models.functions import Now
from opentelemetry.metrics import CallbackOptions, Observation, get_meter

from agents_app.models import Fiber, Status, Submission
from agents_app.runtime.process import db, dispatch, event_loop
from agents_app.runtime.worker import health
from agents_app.telemetry.spans import SCOPE

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5

_MODELS: dict[str, type[Submission | Fiber]] = {"turn": Submission, "fiber": Fiber}


def register() -> None:
    gauge = get_meter(SCOPE).create_observable_gauge
    gauge("agents.backlog", [partial(_observe, _backlog)], "{item}", "Turns and fibers that have not ended")
    gauge(
        "agents.oldest_wait", [partial(_observe, _oldest)], "s", "The longest wait of work that could start"
    )


def _observe(read: Callable[[], Iterator[Observation]], options: CallbackOptions) -> list[Observation]:
    """The figures are the whole site's, so commands and web processes leave them to the runners."""
    if dispatch.local_runner is None:
        return []
    # On the runtime's connections, because the SDK's thread would never close one of its own.
    reading = event_loop.submit(db.read(lambda: list(read())))
    try:
        return reading.result(min(options.timeout_millis / 1000, TIMEOUT_SECONDS))
    except Exception as error:
        reading.cancel()
        logger.warning("A gauge could not be read from the database: %r", error)
        return []


def _backlog() -> Iterator[Observation]:
    later, leased = Q(claimable_at__gt=Now()), Q(lease_token__isnull=False)
    paused = Q(paused_by__isnull=False, status=Status.PENDING)
    for name, model in _MODELS.items():
        counts = model.objects.all_open().aggregate(
            due=Count("pk", filter=~later),
            running=Count("pk", filter=later & leased),
            rate_limited=Count("pk", filter=later & ~leased & paused),
            delayed=Count("pk", filter=later & ~leased & ~paused),
        )
        for state, count in counts.items():
            yield Observation(count, {"agents.work.type": name, "agents.work.state": state})


def _oldest() -> Iterator[Observation]:
    for name, model in _MODELS.items():
        yield Observation(health.longest_wait(model, None).total_seconds(), {"agents.work.type": name})
