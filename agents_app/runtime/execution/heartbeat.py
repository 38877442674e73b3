"""Renews this process's leases, on a dedicated thread and connection so that nothing can block it."""

import atexit
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from uuid import UUID

from django.db import Error, connections

from agents_app.conf import conf
from agents_app.models.leases import Lease, Leased, LeasedQuerySet
from agents_app.runtime.execution import liveness
from agents_app.runtime.process import db, db_connections, event_loop, outages

logger = logging.getLogger(__name__)

BEATS_PER_LEASE = 10  # Each beat also notices a cancel that came from another process.
IDLE_BEATS = 30


@dataclass
class _Held:
    lease: Lease | None
    on_lost: Callable[[], object]
    is_releasing: bool = False


_lock = threading.Lock()
_held: dict[UUID, _Held] = {}
_thread: threading.Thread | None = None
_exiting = threading.Event()


def interval() -> float:
    return conf().LEASE_SECONDS / BEATS_PER_LEASE


def is_held_here(token: UUID | None) -> bool:
    return token in _held


@contextmanager
def holding(lease: Lease, on_lost: Callable[[], object]) -> Iterator[None]:
    """Renew the lease for the length of the block. `on_lost` may be called from any thread."""
    global _thread
    with _lock:
        # Inline work is not renewed: no other connection may be able to see its row.
        _held[lease.token] = entry = _Held(None if db.inline.get() else lease, on_lost)
        if not (db.inline.get() or (_thread and _thread.is_alive())):
            _thread = threading.Thread(target=_run, name="agents-heartbeat", daemon=True)
            _thread.start()
    try:
        yield
    finally:
        with _lock:
            # Otherwise a reservation has passed the lease on to its turn.
            if _held.get(lease.token) is entry:
                del _held[lease.token]


def releasing(lease: Lease) -> None:
    """Call it before the write that gives the lease up, or that write's own commit would count as a loss.

    The lease is still renewed. If it has been lost, the write fails.
    """
    if entry := _held.get(lease.token):
        entry.is_releasing = True


def lost(token: UUID | None) -> None:
    """If this process holds the lease, stop its work now instead of at the next heartbeat."""
    if token and (entry := _held.get(token)) and not entry.is_releasing:
        _stop(token)


def _stop(token: UUID) -> None:
    if entry := _held.get(token):
        with suppress(RuntimeError):  # Its loop has closed.
            entry.on_lost()


def hand_over() -> None:
    """Give all held work to other runners, now."""
    for rows, tokens in _by_model():
        try:
            db_connections.shorten_busy_timeout()
            with outages.waiting_for(0.1):  # Time enough to replace a broken connection.
                db.retrying(db.transact, rows.hand_over, tokens)
        except Error as error:
            logger.warning("Work could not be handed over, and will be once its lease expires: %s", error)
        for token in tokens:
            _stop(token)


@atexit.register
def _at_exit() -> None:
    _exiting.set()
    if thread := _thread:  # A daemon thread must not be inside a database driver as the interpreter ends.
        thread.join(1)
    hand_over()


def _by_model() -> Iterable[tuple[LeasedQuerySet[Leased], set[UUID]]]:
    groups: dict[type[Leased], list[Lease]] = defaultdict(list)
    with _lock:
        for entry in _held.values():
            if lease := entry.lease:
                groups[lease.model].append(lease)
    return [(leases[0].rows, {lease.token for lease in leases}) for leases in groups.values()]


def _run() -> None:
    db_connections.connect_directly()
    with closing(liveness.process_locks()) as locks:
        _beat_until_idle(locks)
    connections.close_all()


def _beat_until_idle(locks: liveness.ProcessLocks) -> None:
    global _thread
    idle = 0
    _try(locks.hold)
    while not _exiting.wait(interval()):
        idle = 0 if _held else idle + 1
        if idle > IDLE_BEATS:
            with suppress(Exception):  # A runner that finds the lock free tidies up instead.
                locks.release()
            with _lock:
                if not _held:
                    _thread = None
                    break
        for rows, tokens in _by_model():
            _renew(rows, tokens)
        if _held:
            _try(locks.hold)


def _renew(rows: LeasedQuerySet[Leased], tokens: set[UUID]) -> None:
    beat = partial(_beat, rows, tokens)
    for _ in range(2):  # Reconnect at once: with its connection the process lost its lock, and seems dead.
        if _try(beat) or connections[rows.db].connection is not None:
            return
    event_loop.submit(db.write_once(beat))  # At `max_connections`, borrow a writer's open connection.


def _try(step: Callable[[], None]) -> bool:
    try:
        db_connections.reconnecting(step)
    except Exception as error:
        logger.warning("A heartbeat failed: %s", error)
        return False
    return True


def _beat(rows: LeasedQuerySet[Leased], tokens: set[UUID]) -> None:
    if db.transact(rows.renew, tokens) < len(tokens):
        for token in tokens - rows.held_by(tokens):
            lost(token)


def _reset_after_fork() -> None:
    global _lock, _thread
    _lock, _thread = threading.Lock(), None
    _held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
