"""Tells a runner that a queue has work. Runners also poll, so a lost or repeated notice does no harm."""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from celery import current_app
from django.utils.functional import SimpleLazyObject

from agents_app.conf import conf
from agents_app.runtime.process import db, runners

logger = logging.getLogger(__name__)

TASK = "agents_app.look"
TURNS = ""
BROKER_TIMEOUT = 2
BATCH_SECONDS = 0.02  # A Celery task is costly, so notices that come in a burst share one.
BATCH_SECONDS_PER_NOTICE = 0.005  # The last task's size shows how heavy the burst is.


class Queue(NamedTuple):
    """A conversation's turns, or one lane of its fibers."""

    conversation: int
    lane: str = TURNS


Notice = tuple[int, str, bool]

local_runner: Callable[[Queue, bool], bool] | None = None
"""Notifies this process's runner, if it has one. Returns whether the runner had a free slot."""


def notify(queue: Queue, *, urgent: bool = False) -> None:
    """Notify a runner once the current transaction has committed. `urgent` means that a person is waiting."""
    db.after_commit(lambda: _notify(queue, urgent))


def _notify(queue: Queue, urgent: bool) -> None:
    if not (local_runner and local_runner(queue, urgent)) and conf().RUNNER == "celery":
        _publisher.add((*queue, urgent))
    runners.log_if_none_alive()


class _Publisher:
    """Talks to the broker on a thread of its own, because a hung broker blocks its caller for minutes."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Notice, None] = {}
        self._added = 0
        self._urgent = False
        self._busy = False
        # Bound here, because `current_app` may be another app on the publisher's thread.
        self._connect, self._send_task = current_app.connection_for_write, current_app.send_task
        threading.Thread(target=self._run, name="agents-dispatch", daemon=True).start()
        atexit.register(self._flush)

    def add(self, notice: Notice) -> None:
        with self._changed:
            self._waiting[notice] = None
            self._added += 1
            self._urgent |= notice[2]
            if self._urgent or self._added == 1:
                self._changed.notify_all()

    def _flush(self) -> None:
        with self._changed:
            self._urgent = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not (self._waiting or self._busy), BROKER_TIMEOUT)

    def _run(self) -> None:
        timeouts = {"socket_timeout": BROKER_TIMEOUT, "socket_connect_timeout": BROKER_TIMEOUT}
        options = {**timeouts, "max_retries": 0}
        connection, pause = None, BATCH_SECONDS
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._urgent, pause)
                self._changed.wait_for(lambda: self._waiting)
                notices, self._waiting, self._busy = self._waiting, {}, True
                pause = min(BATCH_SECONDS + BATCH_SECONDS_PER_NOTICE * self._added, conf().POLL_SECONDS / 2)
                self._added, self._urgent = 0, False
            try:
                connection = connection or self._connect(transport_options=options)
                self._send_task(TASK, list(notices), connection=connection, retry=False, ignore_result=True)
            except Exception as error:
                logger.warning("The broker is failing, so workers will find work by sweeping: %r", error)
                if connection:
                    connection.collect()
                connection = None


def _new_publisher() -> None:
    global _publisher
    _publisher = SimpleLazyObject(_Publisher)  # type: ignore[assignment]


_publisher: _Publisher
_new_publisher()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_publisher)
