"""A conversation's page of history, and what it is waiting for."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db.models import Q
from django.utils.translation import gettext

from agents_app.admin import timeline, waiting
from agents_app.admin.display import badge, code, moment, status_of
from agents_app.admin.links import Links
from agents_app.admin.stored import readable
from agents_app.admin.transcript import Bubble, bubbles_of, expired_calls, reply_so_far, usernames_for
from agents_app.admin.work import FIBER_BULK, TURN_BULK
from agents_app.models import Conversation, Fiber, Status, Submission
from agents_app.models.submission import STOPPED_BY_HANDOVER
from agents_app.wire.text import Json

MESSAGES_PER_PAGE = 50
OPEN_WORK_SHOWN = 10
CLOCK_SLACK = timedelta(minutes=1)


def history(links: Links, conversation: Conversation, before: int | None) -> Json:
    """The newest messages before a pk, with the turns that failed or were cancelled among them."""
    messages = conversation.messages.filter(Q(pk__lt=before) if before else Q()).order_by("-pk")
    found = readable(messages, "data", limit=MESSAGES_PER_PAGE + 1)
    rows, has_older = found[:MESSAGES_PER_PAGE][::-1], len(found) > MESSAGES_PER_PAGE
    if before and not rows:
        return {"entries": []}
    message_ids, times = [row.message_id for row in rows], [row.created_at for row in rows]
    ended = conversation.submissions.filter(ended_version__gt=conversation.cleared_version).defer(*TURN_BULK)
    stopped = Q(status__in=[Status.ERROR, Status.ABORTED]) | STOPPED_BY_HANDOVER
    if has_older:
        ended = ended.filter(finished_at__gte=min(times) - CLOCK_SLACK)
        stopped &= Q(finished_at__gte=times[0])
    if before:
        stopped &= Q(finished_at__lte=max(times) + CLOCK_SLACK)
    turns = ended.filter(stopped | Q(reply_id__in=message_ids)).order_by("-finished_at")
    latest = list(turns[: MESSAGES_PER_PAGE * 4])[::-1]
    by_reply = {turn.reply_id: turn for turn in latest}
    # A cancelled turn's reply carries its status, if it has one.
    unanswered = [
        turn
        for turn in latest
        if turn.can_retry or (turn.status == Status.ABORTED and turn.reply_id not in message_ids)
    ]
    waiting.explain(links, Submission, unanswered)
    _load_unsent(unanswered)
    expired = expired_calls(conversation, message_ids)
    usernames = usernames_for([row.data for row in rows])
    entries: list[Json] = []
    for row in rows:
        entries += _ended_before(links, unanswered, row.created_at, row.message_id)
        turn = by_reply.get(row.message_id)
        [bubble] = bubbles_of(
            row.data,
            file_url=partial(links.url, type(conversation), "file", conversation.pk, row.pk),
            typed=row.typed,
            sent=moment(row.created_at),
            turn=links.to(Submission, turn.pk, status_of(turn)) if turn else "",
            expired=expired,
            usernames=usernames,
        )
        entries.append({"key": f"message-{row.pk}", "bubble": bubble, "message_id": row.message_id})
    entries += _ended_before(links, unanswered, None, None)
    return {"entries": entries, "older": rows[0].pk if has_older else None}


def _load_unsent(turns: list[Any]) -> None:
    """Set `unsent` on each turn: the input of one that never began, which is not in the history."""
    unsent = [turn.pk for turn in turns if not (turn.reply_id or turn.stopped_by_handover)]
    rows = Submission.objects.filter(pk__in=unsent).only("pk")
    inputs = {row.pk: row.messages for row in readable(rows, "messages")}
    for turn in turns:
        turn.unsent = inputs.get(turn.pk)


def _ended_before(links: Links, turns: list[Any], at: datetime | None, message_id: str | None) -> list[Json]:
    """Removes and returns the turns that ended before this message.

    A turn ends just before its partial reply is stored, but is shown after it.
    """
    due = [turn for turn in turns if at is None or (turn.finished_at < at and turn.reply_id != message_id)]
    turns[:] = [turn for turn in turns if turn not in due]
    entries: list[Json] = []
    for turn in due:
        note = badge("", gettext("never reached the agent"))
        shown = bubbles_of(turn.unsent, typed=turn.typed, sent=moment(turn.created_at), turn=note)
        entries += _turn(links, turn, shown)
    return entries


def with_outstanding(links: Links, conversation: Conversation, stored: list[Json]) -> list[Json]:
    """Adds the pending calls and the unfinished turns, each turn with its reply so far or its input."""
    calls = conversation.tool_calls.awaiting_answer().defer("provider_metadata").order_by("pk")
    entries: list[Json] = []
    for call in readable(calls, "arguments", "output", limit=OPEN_WORK_SHOWN):
        event = timeline.tool_call(links, call)
        event.notes, event.folded = [code(call.arguments), *event.notes], []
        entries.append({"key": f"call-{call.pk}", "event": event})
    queue = conversation.submissions.open().defer(*TURN_BULK).order_by("-status", "pk")  # "running" first.
    turns = readable(queue, "messages", "base", limit=OPEN_WORK_SHOWN)
    waiting.explain(links, Submission, turns)
    for turn in turns:
        shown = bubbles_of(reply_so_far(turn) if turn.has_begun else turn.messages, typed=turn.typed)
        if shown and turn.has_begun:  # A reply that goes on after an approval is in the history too.
            stored = [entry for entry in stored if entry.get("message_id") != turn.reply_id]
        entries += _turn(links, turn, shown)
    if len(turns) == OPEN_WORK_SHOWN and (more := queue.count() - len(turns)) > 0:
        entries.append(
            {"key": "more", "event": timeline.Event(title=gettext("More turns waiting: %d") % more)}
        )
    return stored + entries


def background(links: Links, conversation: Conversation) -> list[timeline.Event]:
    if not links.admin_for(Fiber):
        return []
    fibers = list(conversation.fibers.open().defer(*FIBER_BULK).order_by("created_at")[:OPEN_WORK_SHOWN])
    waiting.explain(links, Fiber, fibers)
    return [timeline.work(links, fiber) for fiber in fibers]


def _turn(links: Links, turn: Submission, bubbles: list[Bubble]) -> list[Json]:
    event = timeline.work(links, turn)
    event.buttons = links.buttons(Submission, turn)
    shown = [{"key": f"turn-{turn.pk}-{i}", "bubble": bubble} for i, bubble in enumerate(bubbles)]
    return [*shown, {"key": f"turn-{turn.pk}", "event": event}]
