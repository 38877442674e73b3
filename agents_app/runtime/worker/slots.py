"""How much work a process runs at once."""

import threading
from collections import Counter

from agents_app.conf import conf
from agents_app.runtime.execution import rate_waits


class Slots:
    """Shares `CONCURRENCY` among conversations, so that one whose work hangs cannot take it all."""

    def __init__(self) -> None:
        self.taken = 0
        self._by_conversation: Counter[int] = Counter()

    @property
    def free(self) -> int:
        """Work that lent its slot goes on without waiting for one, so more may be taken than there are."""
        return max(conf().CONCURRENCY - self.taken + rate_waits.slots_lent(self._by_conversation), 0)

    def has_room_for(self, conversation: int) -> bool:
        """A conversation may take a slot while it holds fewer than are free.

        So the first can take half of the slots, the next a quarter, and so on.
        """
        return self._by_conversation[conversation] < self.free

    def conversations_at_limit(self) -> list[int]:
        return [pk for pk in self._by_conversation if not self.has_room_for(pk)]

    def add(self, conversation: int, count: int) -> None:
        self.taken += count
        self._by_conversation[conversation] += count
        if not self._by_conversation[conversation]:
            del self._by_conversation[conversation]


class LiveSlots:
    """A process's `MAX_LIVE_TURNS`, for turns that a person is waiting for. Any thread may use it."""

    def __init__(self) -> None:
        self.queued = False
        """Whether live turns are queued for lack of a slot. New ones must then queue behind them."""
        self._taken = 0
        self._lock = threading.Lock()

    def take(self) -> bool:
        with self._lock:
            if has_room := not self.queued and self._taken < conf().MAX_LIVE_TURNS:
                self._taken += 1
            return has_room

    def give_back(self) -> None:
        with self._lock:
            self._taken -= 1


live_slots = LiveSlots()
