"""What is paused and why, for `agents status` and the admin."""

from collections import Counter
from collections.abc import Iterable

from django.db.models import Count
from django.utils.translation import gettext

from agents_app.models import RateLimit, Submission
from agents_app.runtime.conversations.tenants import Tenants, within
from agents_app.runtime.pacing import backlog

MAX_LISTED = 10


def pauses(tenants: Tenants) -> list[str]:
    """A sentence for each limit that work waits for, the longest line first."""
    if not (limits := list(RateLimit.objects.active().timed())):
        return []
    running = Submission.objects.running().filter(paused_by__isnull=False)
    waiting = Counter[str]()
    for rows in (running, *map(backlog.postponed, backlog.MODELS)):
        waiting.update(dict(within(rows, tenants).order_by().values_list("paused_by").annotate(Count("pk"))))
    busy = (limit for limit in limits if waiting[limit.digest] or (limit.paused_for and tenants is None))
    text = gettext("Background work is paused. %(why)s Waiting: %(count)s.")
    return [
        text % {"why": why(limit), "count": f"{waiting[limit.digest]:,}"}
        for limit in sorted(busy, key=lambda limit: -waiting[limit.digest])[:MAX_LISTED]
    ]


def by_digest(digests: Iterable[str]) -> dict[str, str]:
    return {limit.digest: why(limit) for limit in RateLimit.objects.filter(pk__in=digests).timed()}


def why(limit: RateLimit) -> str:
    if limit.paused_for:
        text = gettext("%(name)s refused a request (429), and is asked again in %(seconds)d s.")
    elif limit.slowed_spacing > limit.spacing:
        text = gettext("%(name)s refused a request (429), so requests to it are slowed down.")
    else:
        text = gettext("Requests to %(name)s are kept within RATE_LIMITS.")
    return text % {"name": f"{limit.name} [{limit.digest[:6]}]", "seconds": limit.paused_for + 1}
