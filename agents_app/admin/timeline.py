"""One piece of work from its trigger to its last consequence, as a list of events."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Q
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext

from agents_app.admin import waiting
from agents_app.admin.display import badge, code, dollars, moment, mono, number, short, span, status_of
from agents_app.admin.links import Links
from agents_app.admin.stored import readable
from agents_app.admin.transcript import Bubble, bubbles_of, expired_calls, reply_so_far
from agents_app.admin.work import FIBER_BULK, TURN_BULK, link_to
from agents_app.mail.receiving import RECEIVED_PREFIX
from agents_app.models import Approval, Fiber, ReceivedEmail, Status, Submission, ToolCall, Usage
from agents_app.models.fiber import Kind
from agents_app.models.submission import Action
from agents_app.models.tool_call import CallStatus
from agents_app.runtime.tools.pending_calls import EXPIRED

MAX_CALLS = 200
MAX_CONSEQUENCES = 25


@dataclass(kw_only=True)
class Event:
    title: object
    at: datetime | None = None
    status: str = ""
    badge: str = ""
    notes: list[object] = field(default_factory=list)
    folded: list[tuple[object, object]] = field(default_factory=list)
    bubbles: list[Bubble] = field(default_factory=list)
    buttons: str = ""

    @property
    def time(self) -> str:
        return moment(self.at) or ""


def of_turn(links: Links, turn: Any, origin: Submission | Fiber | None, usage: list[Usage]) -> list[Event]:
    calls = [*map(_model_call, usage[:MAX_CALLS]), *(tool_call(links, call) for call in _calls_of(turn))]
    retried = [Event(title=gettext("Queued again"), at=turn.retried_at)] if turn.retried_at else []
    return [
        *_trigger(links, turn, origin),
        *sorted(
            [*earlier_failures(turn), *retried, *start(turn), *calls],
            key=lambda event: event.at or turn.created_at,
        ),
        ending(
            turn, bubbles_of(reply_so_far(turn), expired=expired_calls(turn.conversation, [turn.reply_id]))
        ),
        *consequences(links, turn),
    ]


def _trigger(links: Links, turn: Any, origin: Submission | Fiber | None) -> Iterator[Event]:
    if isinstance(origin, Fiber):
        yield Event(title=link_to(links, origin), at=origin.created_at, notes=arrival(links, origin))
    titles = {
        Action.ANSWER: gettext("Queued to go on after a tool's answer"),
        Action.CATCH_UP: gettext("Queued to answer what was left during a hand-over"),
        Action.CONTINUE: gettext("Queued to extend the last reply"),
        Action.EDIT: gettext("Queued by an edit"),
        Action.REGENERATE: gettext("Queued to write a reply again"),
    }
    yield Event(
        title=titles.get(turn.action) or gettext("Accepted from: %s") % turn.get_source_display(),
        at=turn.created_at,
        notes=[duplicates(turn)],
        bubbles=bubbles_of(turn.messages, typed=turn.typed),
    )


def arrival(links: Links, fiber: Fiber) -> list[object]:
    notes: list[object] = [duplicates(fiber)]
    if fiber.due_at:
        notes.insert(0, format_html(gettext("It was due at {}."), moment(fiber.due_at)))
    if fiber.kind == Kind.EMAIL:
        key = (fiber.idempotency_key or "").removeprefix(RECEIVED_PREFIX)
        for mail in ReceivedEmail.objects.filter(conversation=fiber.conversation_id, key=key).defer("raw"):
            subject = links.to(ReceivedEmail, mail.pk, short(str(mail)))
            notes[:0] = [format_html(gettext("“{}” from {}"), subject, mail.sender), mono(mail.message_id)]
    return notes


def duplicates(row: Submission | Fiber) -> str:
    text = ngettext("%d duplicate was ignored.", "%d duplicates were ignored.", row.duplicates)
    return text % row.duplicates if row.duplicates else ""


def start(row: Submission | Fiber) -> Iterator[Event]:
    if row.started_at and row.claims:
        notes: list[object] = []
        if row.attempts > 1:
            notes.append(gettext("It has had %d attempts.") % row.attempts)
        if row.handovers and isinstance(row, Submission):
            notes.append(gettext("A runner that was shutting down handed it over."))
        queued_at = row.queued_at if isinstance(row, Submission) else row.created_at
        title = gettext("Started after a wait of %s") % span(row.started_at - queued_at)
        yield Event(title=title, at=row.started_at, notes=notes)


def earlier_failures(row: Submission | Fiber) -> Iterator[Event]:
    for failure in row.earlier_failures or []:
        count = failure["attempts"]
        yield Event(
            title=ngettext("Failed after %d attempt", "Failed after %d attempts", count) % count,
            at=datetime.fromisoformat(failure["at"]),
            status=Status.ERROR,
            notes=[failure["error"]],
            folded=[(gettext("Traceback"), code(failure["traceback"]))],
        )


def ending(row: Any, bubbles: list[Bubble]) -> Event:
    if row.is_open:
        title = gettext("Now")
    elif row.started_at:
        title = gettext("Ended after %s") % span(row.finished_at - row.started_at)
    else:
        title = gettext("Ended without starting")
    return Event(
        title=title,
        at=row.finished_at,
        status=row.status,
        badge=row.badge,
        notes=[row.error],
        folded=[(gettext("Traceback"), code(row.traceback))],
        bubbles=bubbles,
    )


def _model_call(call: Usage) -> Event:
    text = gettext("%(input)s tokens in, %(output)s out, %(cost)s")
    note = text % {
        "input": number(call.input_tokens),
        "output": number(call.output_tokens),
        "cost": dollars(call.cost),
    }
    return Event(
        title=format_html(gettext("Asked {}"), mono(str(call))),
        at=call.created_at,
        notes=[gettext("%s (estimated)") % note if call.estimated else note],
    )


def _calls_of(turn: Submission) -> list[ToolCall]:
    answered = Q(conversation=turn.conversation_id, message_id=turn.target, answered_at__isnull=False)
    calls = ToolCall.objects.filter(Q(submission=turn) | (answered if turn.action == Action.ANSWER else Q()))
    calls = calls.select_related("answered_by").defer("provider_metadata").order_by("pk")
    return readable(calls, "arguments", "output", limit=MAX_CALLS)


def tool_call(links: Links, call: ToolCall) -> Event:
    return Event(
        title=format_html(gettext("Called {}"), mono(call.tool)),
        at=call.created_at,
        status=call.status,
        badge=call_status(call),
        notes=[answer_status(call), call_error(call)],
        folded=[
            (gettext("Arguments"), code(call.arguments)),
            (gettext("Result"), code(call.output)),
            (gettext("Traceback"), code(call.traceback)),
        ],
        buttons=links.buttons(Approval, call),
    )


def call_status(call: ToolCall) -> str:
    """An expired call is stored as denied, but nobody denied it."""
    return badge(call.status, gettext("expired")) if call.error == EXPIRED else status_of(call)


def call_error(call: ToolCall) -> str:
    return "" if call.error == EXPIRED else call.error


def answer_status(call: ToolCall) -> str:
    """Says whose answer the call is waiting for, or who answered it."""
    if call.status == CallStatus.NEEDS_RESULT:
        text = gettext("It is waiting for the browser to run it, until {until}.")
    elif call.status == CallStatus.NEEDS_APPROVAL and call.permission:
        text = gettext("It is waiting for approval by someone with {permission}, until {until}.")
    elif call.status == CallStatus.NEEDS_APPROVAL:
        text = gettext("It is waiting for approval, until {until}.")
    elif call.error == EXPIRED:
        text = gettext("Nobody had answered when it expired, at {at}.")
    elif call.approved is None:
        return ""
    elif call.answered_by:
        text = gettext("Approved by {who} at {at}.") if call.approved else gettext("Denied by {who} at {at}.")
    else:
        text = gettext("Approved at {at}.") if call.approved else gettext("Denied at {at}.")
    if call.status == CallStatus.NEEDS_APPROVAL and not call.allow_self_approval:
        text += " " + gettext("Whoever asked for it may not approve it.")
    times = {"until": moment(call.expires_at), "at": moment(call.answered_at)}
    return format_html(text, permission=mono(call.permission), who=call.answered_by, **times)


def consequences(links: Links, row: Submission | Fiber) -> list[Event]:
    """What its code recorded. For a turn, also what its hook recorded and what its caller then sent."""
    own = Q(origin_turn=row.pk) if isinstance(row, Submission) else Q(origin_fiber=row.pk)
    wanted = own
    if isinstance(row, Submission):
        hooks = Fiber.objects.filter(own, kind=Kind.HOOK).values_list("pk", flat=True)
        own |= Q(origin_fiber__in=list(hooks[:MAX_CONSEQUENCES]))
        sent = Q(origin_fiber=row.origin_fiber, kind=Kind.DELIVERY, created_at__gte=row.created_at)
        wanted = own | sent if row.origin_fiber else own
    found: list[Any] = []
    for model, where, bulk in ((Fiber, wanted, FIBER_BULK), (Submission, own, TURN_BULK)):
        rows = links.visible(model.objects.filter(where))
        rows = rows.select_related("conversation").defer("conversation__state", *bulk)
        waiting.explain(links, model, batch := list(rows.order_by("created_at")[: MAX_CONSEQUENCES + 1]))
        found += batch
    events = [work(links, each) for each in sorted(found, key=lambda each: each.created_at)]
    if len(events) > MAX_CONSEQUENCES:
        events[MAX_CONSEQUENCES:] = [Event(title=gettext("More followed, which is not shown."))]
    return events


def work(links: Links, row: Any) -> Event:
    """A summary of another turn or fiber. Call `waiting.explain` on the row first."""
    return Event(
        title=link_to(links, row),
        at=row.created_at,
        status=row.status,
        badge=row.badge,
        notes=[row.why, short(row.error, 300)],
    )
