"""Whether work is getting done, for `agents status` and the admin."""

import asyncio
import logging
import os
import socket
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile

from django.db.models import Count, F, Min
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from agents_app.conf import conf
from agents_app.models import Fiber, Process, Schedule, Status, Submission, ToolCall
from agents_app.models.fiber import Kind
from agents_app.models.process import EVERY_SECONDS, Role
from agents_app.models.submission import OVER_BUDGET
from agents_app.models.tool_call import CallStatus
from agents_app.runtime.conversations.tenants import Tenants, within
from agents_app.runtime.pacing import reasons
from agents_app.runtime.process import clock, db
from agents_app.runtime.process.runners import advice

logger = logging.getLogger(__name__)

SLOW_AFTER = timedelta(minutes=5)
MAX_LISTED = 10
FAILURES_IN_A_ROW = 3
TURNS_EXAMINED = 1000

_next_tick_report = 0.0


@dataclass(frozen=True, kw_only=True)
class Report:
    runners: list[str]
    beat: bool | None
    """None where the runner fires schedules itself."""
    open_turns: int
    open_fibers: int
    waited: timedelta
    """How long the oldest work that could run now has been waiting."""
    slow: list[str]
    """The callbacks and tools that have run for longest. They may hang, or just have much to do."""
    paused: list[str]
    """The rate limits that work is waiting for, which is no fault."""
    problems: list[str]


def report(threshold: timedelta = SLOW_AFTER, tenants: Tenants = None) -> Report:
    alive = list(Process.objects.alive().order_by("name"))
    runners = [process.name for process in alive if process.role == Role.RUNNER]
    beat = any(process.role == Role.BEAT for process in alive) if conf().RUNNER == "celery" else None
    waited = max(longest_wait(Submission, tenants), longest_wait(Fiber, tenants))
    late = within(Schedule.objects.due(clock.now() - threshold), tenants).aggregate(n=Count("pk"))["n"]
    stuck = within(Fiber.objects.open(), tenants).filter(lane=Kind.START, failures__gte=3).count()
    problems = {
        advice(): not runners,
        "No tick from Celery beat has reached a worker, so no schedule fires.": beat is False,
        f"Work that is ready has waited for {waited.total_seconds():,.0f} s.": waited > threshold,
        f"Overdue schedules: {late:,}.": late,
        f"Conversations held up by an on_start that keeps failing: {stuck:,}.": stuck,
    }
    return Report(
        runners=runners,
        beat=beat,
        open_turns=within(Submission.objects.all_open(), tenants).count(),
        open_fibers=within(Fiber.objects.all_open(), tenants).count(),
        waited=waited,
        slow=_running_for_longer_than(threshold, tenants),
        paused=reasons.pauses(tenants),
        problems=[*(text for text, applies in problems.items() if applies), *_failing_agents(tenants)],
    )


def _failing_agents(tenants: Tenants) -> list[str]:
    """The agents whose latest turns, in the past hour, all failed. A budget that is used up is no fault."""
    ended = within(Submission.objects.all(), tenants).filter(
        finished_at__gte=timezone.now() - timedelta(hours=1), status__in=[Status.COMPLETED, Status.ERROR]
    )
    latest = ended.exclude(error__startswith=OVER_BUDGET).order_by("-finished_at")[:TURNS_EXAMINED]
    statuses: dict[str, list[str]] = defaultdict(list)
    for agent, status in latest.values_list("conversation__agent", "status"):
        statuses[agent].append(status)
    return [
        f"The last {failures:,} turns of {agent} all failed."
        for agent, newest_first in sorted(statuses.items())
        if (failures := len(list(takewhile(Status.ERROR.__eq__, newest_first)))) >= FAILURES_IN_A_ROW
    ]


def _running_for_longer_than(threshold: timedelta, tenants: Tenants) -> list[str]:
    now, busy = timezone.now(), Submission.objects.running().values("conversation")
    callbacks = Fiber.objects.running().exclude(lease_token=None)
    tools = ToolCall.objects.filter(conversation__in=busy, status=CallStatus.RUNNING)
    found: list[tuple[datetime, str, str, str]] = []
    for rows in (
        callbacks.annotate(since=F("claimed_at"), what=F("callback")),
        tools.annotate(since=Coalesce("answered_at", "created_at"), what=F("tool")),
    ):
        slow = within(rows, tenants).filter(since__lt=now - threshold).order_by("since")
        found += slow.values_list("since", "what", "conversation__agent", "conversation__name")[:MAX_LISTED]
    return [
        f"Running for {(now - since).total_seconds():,.0f} s: {what} of {agent}/{name}"
        for since, what, agent, name in sorted(found)[:MAX_LISTED]
    ]


def longest_wait(model: type[Submission | Fiber], tenants: Tenants) -> timedelta:
    """On the database's clock, as `claimable_at` is."""
    ready = within(model.objects.ready(), tenants)
    return ready.aggregate(waited=Now() - Min("claimable_at"))["waited"] or timedelta()


async def report_alive_forever() -> None:
    name = f"{socket.gethostname()}:{os.getpid()}"
    while True:
        try:
            await db.write(Process.objects.record, Role.RUNNER, name)
        except Exception as error:
            logger.warning("The runner could not record that it is alive: %s", error)
        await asyncio.sleep(EVERY_SECONDS)


def note_tick() -> None:
    global _next_tick_report
    if time.monotonic() >= _next_tick_report:
        Process.objects.record(Role.BEAT, "")
        _next_tick_report = time.monotonic() + EVERY_SECONDS
