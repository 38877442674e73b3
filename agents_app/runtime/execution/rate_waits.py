"""Running work that waits for a rate limit. Meanwhile it lends its slot, and its timeout stands still."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from agents_app.conf import conf
from agents_app.models import Fiber, Submission

# Each may hold a thread and a database connection, so past this or `CONCURRENCY` they keep their slots.
CALLBACKS_THAT_MAY_LEND = 16

_waiting: dict["RateWait", Submission | Fiber] = {}


class RateWait:
    """Of one attempt at a turn or a fiber, which may wait for several things at once."""

    def __init__(self) -> None:
        self._depth = 0
        self._since = self._earlier = 0.0

    def running_time(self) -> float:
        """The event loop's time, without these waits."""
        return (self._since if self._depth else asyncio.get_running_loop().time()) - self._earlier

    @contextmanager
    def waiting(self, work: Submission | Fiber) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        if not self._depth:
            self._since, _waiting[self] = now(), work
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                self._earlier += now() - self._since
                del _waiting[self]


def is_waiting(work: Submission | Fiber) -> bool:
    """In this process."""
    return work in list(_waiting.values())


def slots_lent(held: Mapping[int, int]) -> int:
    """`held` are the slots by conversation. A turn that its caller runs has none of its own to lend."""
    if not _waiting:
        return 0
    waiting = list(_waiting.values())
    callbacks = Counter(work.conversation_id for work in waiting if isinstance(work, Fiber))
    turns = {work.conversation_id for work in waiting if isinstance(work, Submission)}
    by_callbacks = sum(min(count, held.get(pk, 0)) for pk, count in callbacks.items())
    by_turns = sum(held.get(pk, 0) > callbacks[pk] for pk in turns)
    lent = min(by_callbacks, max(conf().CONCURRENCY, CALLBACKS_THAT_MAY_LEND)) + by_turns
    return min(lent, conf().MAX_THREADS)
