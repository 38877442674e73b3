"""Decides whose work gets a runner's free slots. Shares take turns: see `models.shares`.

A free slot goes to the share that holds the fewest here, and then to the one that was served longest ago.
Within a share, work whose lease has expired goes first, and then the longest-waiting.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from django.db.models import QuerySet, Value

from agents_app.conf import conf
from agents_app.models import Fiber, Submission, prepared, shares
from agents_app.runtime.process.dispatch import TURNS, Queue

Model = type[Submission | Fiber]

MODELS: tuple[Model, ...] = (Submission, Fiber)
ROWS_PER_QUEUE = 8  # For each queue that a quick search wants, it reads this many due rows at most.
ALL_ROWS = 2**31


class Ready(NamedTuple):
    queue: Queue
    share: str
    since: float
    place: int
    """Its share's place on a full page."""


@dataclass(frozen=True, kw_only=True)
class Page:
    """Some of the shares that have turns due, or fibers, with the first few ready queues of each."""

    model: Model
    places: dict[str, int]
    ready: list[Ready]
    expired: dict[Queue, str]
    """Queues whose lease has expired, with their shares. They fell due last, so a backlog would hide them."""
    is_full: bool
    """Whether there may be shares that are not on it."""
    more_shares_follow: bool
    """Whether it ends before the last share does. After that one, a page goes on with the first."""
    is_partial: bool
    """Whether there may be ready queues that are not on it."""


@dataclass(frozen=True, kw_only=True)
class Search:
    """What a sweep reads. Unless it is `thorough`, the backlog's size adds nothing to its cost."""

    first_shares: dict[Model, str]
    left_out: list[int]
    """Conversations that can have no slot now."""
    thorough: frozenset[Model]
    """Where to read on past any number of rows that wait behind others in their queues."""

    def page(self, model: Model, agents: list[str]) -> Page:
        size, first = _page_size(), self.first_shares[model]
        found = shares.with_due_rows(model, first, size)
        more_follow = len(found) == size
        if first and not more_follow:
            found = list(dict.fromkeys([*found, *shares.with_due_rows(model, "", size)]))[:size]
        each = size >> max(len(found) - 1, 0).bit_length()
        among = ALL_ROWS if model in self.thorough else each * ROWS_PER_QUEUE
        rows = shares.ready_in(model, found, agents=agents, left_out=self.left_out, each=each, among=among)
        is_full = len(found) == size
        places = {share: place if is_full else 0 for place, share in enumerate(found)}
        ready = [
            Ready(Queue(conversation, lane), share, since.timestamp(), places[share])
            for since, _, share, conversation, lane in rows
        ]
        is_partial = is_full or each in Counter(row.share for row in ready).values()
        expired = _expired(agents, model=model) if model in self.thorough and is_partial else []
        return Page(
            model=model,
            places=places,
            ready=ready,
            expired={Queue(conversation, lane): share for conversation, lane, share in expired},
            is_full=is_full,
            more_shares_follow=more_follow,
            is_partial=is_partial,
        )


@prepared.select
def _expired(agents: list[str], *, model: Model) -> QuerySet[Any, tuple[int, str, str]]:
    rows: Any = model.objects.leased().ready_among().filter(conversation__agent__in=agents).order_by()
    return rows.values_list("conversation", "lane" if model is Fiber else Value(TURNS), "share")  # type: ignore[no-any-return]


def _page_size() -> int:
    """Twice the slots, since queues that are being claimed still look ready."""
    return 1 << (2 * conf().CONCURRENCY - 1).bit_length()


class Rotation:
    """What one runner remembers of the shares that it serves."""

    def __init__(self) -> None:
        self._first_shares = dict.fromkeys(MODELS, "")
        self._gone_round: set[Model] = set()  # Those whose last share was reached with nothing to start.
        self._thorough: set[Model] = set()
        self._running: dict[Queue, str] = {}
        self._served: dict[str, None] = {}  # The last few, the latest last.
        # Queues that ran here and have more. A quick search may not reach them behind a long one's rows.
        self._unfinished: dict[Queue, str] = {}
        self._expired: dict[Queue, str] = {}  # As the last thorough search found them.

    def hold(self, queue: Queue, share: str) -> None:
        self._running[queue] = share
        self._unfinished.pop(queue, None)
        self._expired.pop(queue, None)
        self._served.pop(share, None)
        self._served[share] = None
        if len(self._served) > _page_size():
            del self._served[next(iter(self._served))]

    def release(self, queue: Queue, *, has_more: bool) -> None:
        if (share := self._running.pop(queue, None)) is not None and has_more:
            self._unfinished[queue] = share

    def start_thorough_round(self) -> None:
        self._unfinished.clear()
        self._expired.clear()
        self._gone_round.clear()
        self._thorough.update(MODELS)

    def search(self, left_out: list[int]) -> Search:
        return Search(
            first_shares={**self._first_shares}, left_out=left_out, thorough=frozenset(self._thorough)
        )

    def in_order(self, pages: list[Page]) -> list[Ready]:
        found = {ready.queue: ready for page in pages for ready in page.ready}
        places = {share: place for page in pages for share, place in page.places.items()}
        for queue, share in self._unfinished.items():
            if share in places:
                found.setdefault(queue, Ready(queue, share, math.inf, places[share]))
        for page in pages:
            self._expired.update(page.expired)
        for queue, share in self._expired.items():
            found[queue] = Ready(queue, share, -math.inf, 0)
        held, served = Counter(self._running.values()), dict(zip(self._served, count(1)))
        ranks = {}
        for ready in sorted(found.values(), key=lambda ready: ready.since):
            if ready.queue not in self._running:
                ranks[ready] = (held[ready.share], served.get(ready.share, 0), ready.place)
                held[ready.share] += 1
        return sorted(ranks, key=ranks.__getitem__)

    def advance(self, pages: list[Page], started: list[Ready], *, slots_left: bool) -> bool:
        """Begin each next page where the slots ran out. Returns whether to search on for those left."""
        if started:
            self._gone_round.clear()
        for page in pages:
            reached = max((ready.place for ready in set(started).intersection(page.ready)), default=-1)
            place = -1 if slots_left or reached + 1 == len(page.places) else reached + 1
            self._first_shares[page.model] = list(page.places)[place] if page.is_full else ""
            if not page.more_shares_follow:
                self._gone_round.add(page.model)
        self._thorough &= {page.model for page in pages if page.more_shares_follow}
        return slots_left and any(
            page.model not in self._gone_round or (started and page.is_partial) for page in pages
        )
