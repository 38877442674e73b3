import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Signal:
    """Asks work to stop. It may be used from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._aborted = False
        self._watchers: list[Callable[[], object]] = []

    @property
    def aborted(self) -> bool:
        return self._aborted

    def abort(self) -> None:
        with self._lock:
            if not self._aborted:
                self._aborted = True
                for watcher in self._watchers:
                    watcher()


@contextmanager
def on_abort(signal: Signal, watcher: Callable[[], object]) -> Iterator[None]:
    """Within the block, call `watcher`, which must be quick, when the signal is aborted."""
    with signal._lock:
        signal._watchers.append(watcher)
    try:
        yield
    finally:
        with signal._lock:
            signal._watchers.remove(watcher)
