"""Tracks which turn, fiber or request is running, so that its writes can be fenced and attributed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import count
from typing import Any, Literal

from agents_app.models import Fiber, FiberStep, Source, Status, Submission, ToolCall
from agents_app.models.leases import Lease
from agents_app.runtime.definitions.abort import Signal
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution.rate_waits import RateWait
from agents_app.runtime.process import db


@dataclass(kw_only=True)
class Run:
    agent: AgentLike
    kind: Literal["turn", "start", "callback", "request"]
    source: str = Source.SERVER
    user: Any = None
    language: str = ""
    """The sender's, unless that is the site's default."""
    lease: Lease | None = None
    depth: int = 0
    """The length of the chain of turns that started one another and led to this run."""
    key: str | None = None
    """Identifies the run across its attempts, if it may be run again from the start."""
    fiber: Fiber | None = None
    turn: Submission | None = None
    rate_wait: RateWait = field(default_factory=RateWait)
    signal: Signal | None = None
    finished_steps: dict[tuple[str, str], FiberStep] = field(default_factory=dict)
    steps_met: set[tuple[str, str]] = field(default_factory=set)
    steps_under_way: list[str] = field(default_factory=list)
    stashes: int = 0
    """How many times the callback had called `stash` at the point that it has reached."""
    tool_call_id: str | None = None
    tool_call_approved: bool = False
    report_progress: Callable[[str], None] | None = None
    fenced_at_commit: bool = False
    stall_timer_paused: Callable[[], AbstractContextManager[None]] = nullcontext
    """Enter it to pause the turn's stall timer."""
    over: bool = False
    _ordinals: dict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(count))

    @property
    def work(self) -> Submission | Fiber | None:
        return self.turn or self.fiber

    def count(self, what: str) -> int:
        """Returns 0, 1, 2 and so on for each call with the same `what`, under the current key."""
        return next(self._ordinals[what])

    def rekey(self, key: str) -> None:
        self.key, self._ordinals = key, defaultdict(count)

    def for_step(self, name: str) -> "Run":
        """A step has its own key and counters, because the finished steps before it are not run again."""
        step = replace(self)
        step.rekey(f"{self.key}:{sha256(name.encode()).hexdigest()[:24]}")
        return step


def key_of(fiber: Fiber, stashes: int = 0) -> str:
    return f"fiber:{fiber.fiber_id}:{stashes}"


def origin() -> dict[str, int]:
    """The field that says which turn or fiber is recording a row."""
    if (run := current_run()) is None or run.lease is None:
        return {}
    return {"origin_fiber" if run.lease.model is Fiber else "origin_turn": run.lease.pk}


def was_cancelled(lease: Lease) -> bool:
    """For a lost lease: whether the work was cancelled, rather than taken over by another runner."""
    return not lease.rows.filter(pk=lease.pk).exclude(status=Status.ABORTED).exists()


_current: ContextVar[Run | None] = ContextVar("run", default=None)


def current_run() -> Run | None:
    run = _current.get()
    return None if run is None or run.over else run


@contextmanager
def running(run: Run) -> Iterator[Run]:
    token = _current.set(run)
    try:
        yield run
        # A task that outlives a successful run is no longer fenced. After a failure it stays fenced.
        run.over = True
    finally:
        _current.reset(token)


def for_tool(call: ToolCall, *, atomic: bool, report_progress: Callable[[str], None]) -> Run:
    """The run for a tool call. It is keyed by the call, so a repeat finds the work that it had started.

    An atomic tool is only fenced as it commits. Fencing it sooner would make a cancel wait for its lock.
    """
    turn = _current.get()
    assert turn is not None
    run = replace(
        turn,
        tool_call_id=call.call_id,
        tool_call_approved=bool(call.approved),
        report_progress=report_progress,
        fenced_at_commit=atomic,
    )
    run.rekey(f"call:{call.pk}")
    return run


def fence() -> None:
    """Within a transaction: refuse to write for work that was cancelled or taken over."""
    if (run := current_run()) and run.lease and not run.fenced_at_commit:
        db.release_locks_if_frozen()
        run.lease.verify()
