"""Why a turn or a fiber has not ended, or came to nothing, in a sentence."""

from collections.abc import Sequence
from typing import Any

from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce, Now
from django.utils.html import format_html
from django.utils.translation import gettext

from agents_app.admin.display import badge, moment, status_of
from agents_app.admin.links import Links
from agents_app.models import Conversation, Fiber, FiberStep, Process, Status, Submission, ToolCall
from agents_app.models.fiber import Kind
from agents_app.models.fiber_step import StepKind
from agents_app.models.submission import Action
from agents_app.models.tool_call import CallStatus
from agents_app.runtime.definitions import agents, arguments
from agents_app.runtime.fibers import claiming
from agents_app.runtime.pacing import reasons


def explain(links: Links, model: type[Submission | Fiber], rows: Sequence[Any]) -> None:
    """Set `badge` and `why` on each row, in four queries at most."""
    for row in rows:
        row.badge, row.why = status_of(row), ""
        if row.status == Status.INTERRUPTED:
            row.why = gettext("Its process stopped while it ran. It stays so until it is resumed or settled.")
        elif model is Submission and row.stopped_by_handover:
            row.why = gettext("To run it, press Retry once the conversation is handed back.")
    if model is Fiber:
        _explain_last_turns(links, {row.pk: row for row in rows if row.status == Status.COMPLETED})
    if not (unfinished := {row.pk: row for row in rows if row.is_open}):
        return
    runner_alive = Process.objects.has_runner()
    limits = reasons.by_digest({row.paused_by for row in unfinished.values() if row.paused_by})
    for state in _with_queue_state(model).filter(pk__in=unfinished).values_list(*_QUEUE_STATE, named=True):
        row = unfinished[state.pk]
        row.why = (
            _paused(row, state, limits)
            or _running(links, row, state)
            or _behind_other_work(links, model, row, state)
            or _not_due(row, state)
            or _unclaimed(row, runner_alive)
        )


def _explain_last_turns(links: Links, completed: dict[int, Any]) -> None:
    """A callback that returns is completed, even if the turn that it was there to run gave no reply."""
    started = links.visible(Submission.objects.filter(origin_fiber=OuterRef("pk")))
    last = started.order_by("-pk").values("pk")[:1]
    turns = Submission.objects.filter(
        pk__in=Fiber.objects.filter(pk__in=completed).values(last=Subquery(last))
    )
    labels = {
        Status.ABORTED: gettext("turn cancelled"),
        Status.ERROR: gettext("turn failed"),
        Status.SKIPPED: gettext("turn skipped"),
    }
    for turn in turns.values_list("pk", "origin_fiber", "status", named=True):
        if turn.origin_fiber and (label := labels.get(Status(turn.status))):
            fiber, link = completed[turn.origin_fiber], links.to(Submission, turn.pk, gettext("its turn"))
            fiber.badge = badge(turn.status, label)
            fiber.why = format_html(gettext("The callback returned, but {} did not complete."), link)


_QUEUE_STATE = ("pk", "now", "head", "starting", "start_failures", "detail")


def _with_queue_state(model: type[Submission | Fiber]) -> Any:
    rows: Any = model.objects.open()
    queue = rows.filter(conversation=OuterRef("conversation"))
    start = Fiber.objects.open().filter(conversation=OuterRef("conversation"), lane=Kind.START).order_by("pk")
    detail: Any
    if model is Submission:
        detail = ToolCall.objects.filter(submission=OuterRef("pk"), status=CallStatus.RUNNING).values("tool")
    else:
        queue = queue.filter(lane=OuterRef("lane"))
        steps = FiberStep.objects.filter(fiber=OuterRef("pk"), name=OuterRef("waiting_for"))
        detail = steps.order_by("-pk").values("kind")
    return rows.annotate(
        now=Now(),
        head=Coalesce(
            Subquery(queue.filter(status=Status.RUNNING).values("pk")[:1]),
            Subquery(queue.order_by("pk").values("pk")[:1]),
        ),
        starting=Subquery(start.values("pk")[:1]),
        start_failures=Subquery(start.values("failures")[:1]),
        detail=Subquery(detail[:1]),
    )


def _paused(row: Any, state: Any, limits: dict[str, str]) -> str | None:
    is_waiting = row.status == Status.PENDING or (
        isinstance(row, Submission) and row.lease_token and not row.overdue
    )
    if is_waiting and row.paused_by in limits and row.claimable_at > state.now:
        return format_html(gettext("It is waiting for a rate limit. {}"), limits[row.paused_by])
    return None


def _running(links: Links, row: Any, state: Any) -> str | None:
    if row.status != Status.RUNNING or not row.lease_token or row.overdue or row.claimable_at <= state.now:
        return None
    if isinstance(row, Submission) and row.waits_for:
        other = links.to(Conversation, row.waits_for, gettext("another conversation"))
        return format_html(gettext("It is waiting for a turn in {}."), other)
    if isinstance(row, Submission) and state.detail:
        return format_html(gettext("It is running the tool “{}”."), state.detail)
    return gettext("It is running now.")


def _behind_other_work(links: Links, model: type[Submission | Fiber], row: Any, state: Any) -> str | None:
    if state.starting and getattr(row, "lane", None) != Kind.START:
        text = (
            gettext("It is held up by the conversation's {}, which keeps failing.")
            if state.start_failures
            else gettext("It is waiting for the conversation's {} to finish.")
        )
        return format_html(text, links.to(Fiber, state.starting, "on_start"))
    if state.head == row.pk:
        return None
    if model is Submission:
        text, other = gettext("It is behind {}: a conversation runs one at a time."), gettext("another turn")
    else:
        text, other = gettext("It is behind {}: a lane runs one at a time."), gettext("another fiber")
    return format_html(text, links.to(model, state.head, other))


def _not_due(row: Any, state: Any) -> str | None:
    if row.claimable_at <= state.now or (row.status == Status.RUNNING and row.lease_token):
        return None
    step = getattr(row, "waiting_for", "")
    if isinstance(row, Fiber) and row.error == claiming.NOT_DEPLOYED.format(row.callback):
        return format_html(gettext("It is waiting for a runner whose code has “{}”."), row.callback)
    if step and state.detail == StepKind.EVENT:
        for_ever = row.claimable_at - state.now > arguments.CENTURY / 2
        text = (
            gettext("It is waiting for the event “{step}”, with no time limit.")
            if for_ever
            else gettext("It is waiting for the event “{step}”, until {time}.")
        )
    elif step and state.detail == StepKind.SLEEP:
        text = gettext("It is asleep at “{step}”, until {time}.")
    elif step:
        text = gettext("The step “{step}” failed. It will be tried again at {time}.")
    elif getattr(row, "failures", 0) or row.status == Status.RUNNING:
        text = gettext("Attempt {attempts} failed. It will be tried again at {time}.")
    elif isinstance(row, Fiber):
        text = gettext("It is giving a cancelled fiber until {time} to stop.")
    elif row.action == Action.COMPUTE:
        text = gettext("It is waiting for the code that asked for it to supply its input.")
    else:
        text = gettext("It is waiting until {time}, in case the sender writes more.")
    return format_html(text, step=step, time=moment(row.claimable_at), attempts=row.attempts)


def _unclaimed(row: Any, runner_alive: bool) -> str:
    if row.conversation.agent not in agents.classes:
        text = gettext("No agent is called “{}” in this site's code, so nothing can run it.")
        return format_html(text, row.conversation.agent)
    if row.status == Status.RUNNING and row.lease_token:
        if runner_alive:
            return gettext("Its runner has gone silent. Another will take it over.")
        return gettext("Its runner has gone silent, and no other is alive to take it over.")
    if runner_alive:
        return gettext("It is ready, and waiting for a runner to have room.")
    return gettext("It is ready, but no runner is alive.")
