"""Postpones work that has not started and would only wait for a rate limit, and wakes it as there is room.

Which model a turn or a callback will ask is known only once it runs. So a limit's `backlog` notes the kinds
of work that have had to wait for it, each with the shares (see `models.shares`) that they were for. More of
the same kind and share is then postponed as it is claimed. So is a workflow or a retry that is about to
resume. Work that is running is never stopped for this.
"""

import math
import random
from typing import Any

from django.db.models import F, Window
from django.db.models.functions import Now, RowNumber

from agents_app.models import Conversation, Fiber, RateLimit, Source, Status, Submission
from agents_app.models.base import from_now
from agents_app.models.fiber import Kind
from agents_app.models.message import BATCH
from agents_app.runtime.pacing import allowance, people
from agents_app.runtime.process import dispatch

Work = Submission | Fiber

MODELS: tuple[type[Work], ...] = (Submission, Fiber)
# When this many shares wait for one limit, they are taken to use the site's own key, and so are all others.
SHARES_THAT_STAND_FOR_ALL = 8
WAKE_AHEAD_SECONDS = 1  # Work takes a moment to start, so this much of the limit is handed out in advance.
STARTING_SECONDS = 5  # Woken work that has not started by then no longer keeps its room.
# Postponed work falls due by itself after this, should no runner wake it. Runners keep moving it on.
POSTPONE_SECONDS = 600


def note(limit: RateLimit, work: Work) -> None:
    """For a locked limit, that running work has to wait for it. So may the callback that started a turn."""
    waiting: list[Any] = [type(work).objects.filter(pk=work.pk)]
    if isinstance(work, Submission) and work.origin_fiber:
        waiting.append(Fiber.objects.running().filter(pk=work.origin_fiber))
    backlog = dict(limit.backlog or {})
    for rows in waiting:
        callback = ["callback"] if rows.model is Fiber else []
        for share, *kind in rows.values_list("share", "conversation__agent", *callback):
            shares = backlog.get(name := _kind(*kind), [])
            backlog[name] = list(dict.fromkeys([*shares, share]))[:SHARES_THAT_STAND_FOR_ALL]
    if backlog != limit.backlog:
        allowance.keep_active(limit, backlog=backlog)


def limit_holding(conversation: Conversation, work: Work) -> RateLimit | None:
    """The limit that work of this kind and share has had to wait for, if this work could be postponed."""
    if allowance.known and dispatch.local_runner and _may_be_postponed(work):
        for limit in list(allowance.known.values()):
            shares = _shares_held(limit, conversation, work)
            if work.share in shares or len(shares) == SHARES_THAT_STAND_FOR_ALL:
                return limit
    return None


def _shares_held(limit: RateLimit, conversation: Conversation, work: Work) -> Any:
    return (limit.backlog or {}).get(_kind(conversation.agent, getattr(work, "callback", "")), [])


def postpone(conversation: Conversation, work: Work) -> bool:
    """For a locked row that is about to be claimed. Returns whether it was postponed, with others like it."""
    if not (limit := limit_holding(conversation, work)):
        return False
    like = {"callback": work.callback} if isinstance(work, Fiber) else {}
    shares = _shares_held(limit, conversation, work)
    if (not allowance.is_full(limit) and _was_woken(work)) or people.is_awaited(work):
        return False
    later = {"paused_by": limit.digest, "claimable_at": from_now(POSTPONE_SECONDS)}
    work.change(**later)
    others = _postponable(type(work)).filter(conversation__agent=conversation.agent, **like)
    if len(shares) < SHARES_THAT_STAND_FOR_ALL:
        others = others.filter(share__in=shares)
    free = others.select_for_update(no_key=True, skip_locked=True, of=["self"]).values_list("pk", flat=True)
    type(work).objects.filter(pk__in=list(free[:BATCH])).update(**later)
    return True


def postponed(model: type[Work]) -> Any:
    return _pending(model).filter(paused_by__isnull=False, claimable_at__gt=Now())


def wake(limit: RateLimit) -> bool:
    """Wake as much as the limit has room for, from each share in turn. Returns whether any was postponed."""
    held = [rows for model in MODELS if (rows := postponed(model).filter(paused_by=limit.digest)).exists()]
    for rows in held:
        expiring = rows.filter(claimable_at__lt=from_now(POSTPONE_SECONDS / 2))
        expiring.unlocked().update(claimable_at=from_now(POSTPONE_SECONDS))
    if held and (room := _room(limit)) > 0:
        rank = Window(RowNumber(), partition_by=F("share"), order_by="pk")
        # Shares of equal rank are drawn by lot. By age, a long backlog would always come first.
        first = sorted(
            (place, random.random(), pk, rows.model)
            for rows in held
            for place, pk in rows.annotate(rank=rank).order_by("rank", "?").values_list("rank", "pk")[:room]
        )[:room]
        for rows in held:
            _wake(rows.filter(pk__in=[pk for *_, pk, model in first if model is rows.model]))
    return bool(held)


def wake_awaited(conversations: set[int]) -> None:
    _wake(postponed(Submission).filter(conversation__in=conversations), urgent=True)


def _room(limit: RateLimit) -> int:
    """How many more requests fit into the next moment."""
    if limit.paused_for or (seconds := WAKE_AHEAD_SECONDS - limit.wait) <= 0:
        return 0
    woken = {"paused_by": limit.digest, "claimable_at__range": (from_now(-STARTING_SECONDS), Now())}
    starting = sum(_pending(model).filter(**woken).count() for model in MODELS)
    spacing = max(limit.spacing, limit.slowed_spacing, WAKE_AHEAD_SECONDS / BATCH)
    return int(math.ceil(seconds / spacing) - starting)


def _wake(rows: Any, *, urgent: bool = False) -> None:
    lane = ["lane"] if rows.model is Fiber else []
    found = list(rows.unlocked().values_list("pk", "conversation", *lane))
    rows.model.objects.filter(pk__in=[pk for pk, *_ in found]).update(claimable_at=Now())
    for _, *queue in found:
        dispatch.notify(dispatch.Queue(*queue), urgent=urgent)


def _kind(agent: str, callback: str = "") -> str:
    return f"{agent} {callback}"


def _pending(model: type[Work]) -> Any:
    return model.objects.open().filter(status=Status.PENDING)


def _may_be_postponed(work: Work) -> bool:
    if work.status != Status.PENDING:
        return False
    return not (work.kind == Kind.START or work.holds_up) if isinstance(work, Fiber) else not work.typed


def _postponable(model: type[Work]) -> Any:
    """The plain cases. Each of the others is judged as it is claimed."""
    rows = _pending(model).ready().filter(paused_by=None).exclude(source=Source.MESSENGER)
    rows = rows.exclude(conversation__in=Submission.objects.live().values("conversation"))
    if model is Fiber:
        return rows.filter(holds_up="")
    woken = Fiber.objects.running().exclude(paused_by=None).values("pk")
    return rows.filter(origin_turn=None).exclude(origin_fiber__in=woken)


def _was_woken(work: Work) -> bool:
    """A turn has the room that its callback was woken for."""
    if work.paused_by or isinstance(work, Fiber) or not work.origin_fiber:
        return bool(work.paused_by)
    return Fiber.objects.filter(pk=work.origin_fiber, paused_by__isnull=False).exists()
