"""The limit on one socket's frames. Those that start a turn have limits of their own."""

import time

from agents_app.conf import conf
from agents_app.runtime.conversations.limits import too_fast

FRAME_LENGTH = 50_000  # A frame counts once more for each so many characters.
MARKDOWN_LENGTH = 500  # Likewise for a text to render.
MAX_REFUSALS = 100


class Rate:
    """A token bucket that holds a minute's frames."""

    def __init__(self) -> None:
        self._used = 0.0
        self._since = time.monotonic()
        self._refusals = 0

    def check(self) -> None:
        if not (limit := conf().MAX_FRAMES_PER_MINUTE):
            return
        now = time.monotonic()
        self._used, self._since = max(self._used - (now - self._since) * limit / 60, 0), now
        if not self._used:
            self._refusals = 0
        if self._used + 1 > limit:
            self._refusals += 1
            if self._refusals > MAX_REFUSALS:  # A refusal is work too, since it may need a snapshot.
                raise ConnectionError
            raise too_fast(limit)

    def count(self, frames: int) -> None:
        self._used += frames
