"""Writes the same step for many items in a few statements, as part of a group commit.

An item that comes alone is written at once. Those that come during a commit share the next one.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from agents_app.runtime.process import db, event_loop, group_commit, priority

Item = TypeVar("Item")
T = TypeVar("T")

MAX_ITEMS = 32

_Waiting = deque[tuple[Any, asyncio.Future[tuple[Any] | None]]]
_waiting: Callable[[], dict[tuple[Any, bool], _Waiting]] = event_loop.one_per_loop(dict)


async def write(
    item: Item, *, together: Callable[[list[Item]], dict[Item, T]], alone: Callable[[Item], T]
) -> T:
    """`together` may leave out any item, such as one that needs a busy lock. It is then given to `alone`.

    So are all items of a batch that fails, so that an error is only its own item's.
    """
    if not db.inline.get():
        key = together, priority.in_background.get()
        if key not in _waiting():
            _waiting()[key] = deque()
            event_loop.spawn(_write_waiting(*key))
        _waiting()[key].append((item, outcome := asyncio.get_running_loop().create_future()))
        if committed := await outcome:
            return committed[0]  # type: ignore[no-any-return]
    return await db.write(alone, item)


async def _write_waiting(together: Callable[[list[Any]], dict[Any, Any]], in_background: bool) -> None:
    priority.in_background.set(in_background)
    waiting = _waiting()[together, in_background]
    try:
        while waiting:
            taken = (waiting.popleft() for _ in range(min(len(waiting), MAX_ITEMS)))
            if batch := [(item, outcome) for item, outcome in taken if not outcome.cancelled()]:
                [results] = await group_commit.try_once(partial(together, [item for item, _ in batch])) or [
                    {}
                ]
                for item, outcome in batch:
                    if not outcome.cancelled():
                        outcome.set_result((results.pop(item),) if item in results else None)
    finally:
        del _waiting()[together, in_background]
