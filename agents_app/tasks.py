"""The Celery tasks, and the signal handlers that start and stop a worker's runner."""

import asyncio
import logging
import mmap
import time
from typing import Any

from billiard.pool import EX_RECYCLE
from celery import current_app, shared_task, signals
from django.core.exceptions import ImproperlyConfigured
from django.db import Error

from agents_app import checks, registry
from agents_app.conf import conf
from agents_app.models import Conversation, Source
from agents_app.models.conversation import Address
from agents_app.models.message import BATCH
from agents_app.runtime.definitions import agents
from agents_app.runtime.fibers import due_schedules
from agents_app.runtime.process import db, db_connections, dispatch, event_loop
from agents_app.runtime.turns import submitting
from agents_app.runtime.worker import beat, health, runner
from agents_app.wire.messages import new_id

logger = logging.getLogger(__name__)

_is_shutting_down = mmap.mmap(-1, 1)  # Memory that a worker shares with the children that it forks.


@shared_task(name=dispatch.TASK, ignore_result=True)
def look(*notices: dispatch.Notice) -> None:
    """Pass notices on to the runner. The work runs on the event loop, and holds no slot of Celery's pool."""
    if notify := dispatch.local_runner:
        for conversation, lane, urgent in notices:
            notify(dispatch.Queue(conversation, lane), urgent)


@shared_task(name=beat.TICK, ignore_result=True)
@db_connections.retiring()
def tick() -> None:
    """Fire the schedules that are due, and have this process's runner fire those that fall due soon."""
    health.note_tick()
    beat.note_tick()
    while due_schedules.any_due() and db.transact(due_schedules.fire_batch):
        pass


@shared_task(
    name=beat.SEND_PROMPT,
    bind=True,
    ignore_result=True,
    acks_late=True,
    reject_on_worker_lost=True,
    autoretry_for=(Error,),  # An outage, or a conversation that is deleted meanwhile.
    retry_backoff=True,
    max_retries=20,
)
@db_connections.retiring()
def send_prompt(self: Any, agent: str, prompt: str, name: str | None = None) -> None:
    """Start a turn in one conversation or, without `name`, in each of the agent's, once per occurrence."""
    slug = registry.find_slug(agent)
    key = beat.occurrence_key(self.request.id or new_id(), self.request.headers or {})
    if name is not None:
        handle = agents.agent_at(Address(slug, name))
        submitting.submit(
            handle, messages=submitting.input_of(prompt), idempotency_key=key, source=Source.SCHEDULE
        )
        return
    pks = list(
        Conversation.objects.filter(agent=slug, parent=None).order_by("pk").values_list("pk", flat=True)
    )
    with db.atomic():  # All or nothing, so that after a crash the task can simply run again.
        for start in range(0, len(pks), BATCH):
            submitting.submit_to_all(pks[start : start + BATCH], prompt, idempotency_key=key)


@signals.beat_init.connect
def _prepare_beat(sender: Any, **kwargs: Any) -> None:
    signals.before_task_publish.connect(_add_sent_at)
    if conf().RUNNER == "celery":
        beat.install_tick(sender.scheduler)


def _add_sent_at(sender: str, headers: dict[str, Any], **kwargs: Any) -> None:
    """A task may wait in its queue past the next occurrence, so beat says when it sent it."""
    if sender == beat.SEND_PROMPT:
        headers[beat.SENT_AT] = time.time()


def _runs_agents() -> bool:
    """Only workers that consume the queue which the task is routed to."""
    amqp = current_app.amqp
    return (
        conf().RUNNER == "celery"
        and amqp.router.route({}, dispatch.TASK)["queue"].name in amqp.queues.consume_from
    )


@signals.worker_init.connect
def _check(**kwargs: Any) -> None:
    try:
        if _runs_agents():
            checks.refuse_to_start_on_errors()
            event_loop.tune_garbage_collector()
    except ImproperlyConfigured as error:
        raise SystemExit(str(error)) from error  # Celery would log any other exception, and carry on.


@signals.worker_process_init.connect
def _serve(**kwargs: Any) -> None:
    if _runs_agents():
        event_loop.call_soon(lambda: runner.current().serve())


@signals.worker_ready.connect
def _serve_unless_forking(sender: Any, **kwargs: Any) -> None:
    if not type(sender.pool).__module__.endswith("prefork"):  # There, each child has its own runner.
        _serve()


@signals.worker_shutting_down.connect
def _flag_shutdown(**kwargs: Any) -> None:
    _is_shutting_down[0] = True


@signals.worker_shutdown.connect
@signals.worker_process_shutdown.connect
def _stop(exitcode: int | None = None, **kwargs: Any) -> None:
    async def stop() -> None:
        if exitcode == EX_RECYCLE:
            await _finish_work(runner.current())
        await runner.current().stop()

    if dispatch.local_runner:
        event_loop.submit(stop()).result()


async def _finish_work(local: runner.Runner) -> None:
    """Let running work finish, as Celery does for a task before it replaces a child process.

    Otherwise work that outlasts every child would be handed over for ever.
    """
    local.stop_serving()
    if local.tasks:
        logger.info("Celery is replacing this process, which first finishes its work.")
    while local.tasks and not _is_shutting_down[0]:
        await asyncio.wait(local.tasks, timeout=conf().POLL_SECONDS)
