"""Approvals in a thread: a card with two buttons, and what a click on one does.

A button holds only its call's primary key, so it works in any process and after a restart.
"""

import json
import logging
import re
from contextlib import suppress
from typing import Any

from chat_sdk import ActionEvent, Actions, Button, Card, CardElement, Text
from django.core.exceptions import PermissionDenied

from agents_app.conf import conf
from agents_app.exceptions import GiveUp
from agents_app.models import Source, Submission, ToolCall
from agents_app.models.fiber import Kind
from agents_app.models.tool_call import CallStatus, ToolCallQuerySet
from agents_app.runtime.execution import user_code
from agents_app.runtime.fibers import jobs
from agents_app.runtime.process import db
from agents_app.runtime.tools.pending_calls import EXPIRED
from agents_app.runtime.waiting.waits import Waiter
from agents_app.telemetry import spans
from agents_app.wire.text import Json
from chat_state.bridge import mentions, platforms, replies, threads
from chat_state.bridge.bot import Bot
from chat_state.bridge.platforms.base import APPROVE, DENY, Platform

logger = logging.getLogger(__name__)

# Not the replies' lane: a worker of 0.1.0 lacks the callback, and its failures must hold up no reply.
LANE = "approval"
WAIT_FOR_REPLY_SECONDS = 30
LONGEST_CALL = 1800  # Telegram's 4,096 allows for escaping each character. A Slack section takes 3,000.

TITLE = "Approval needed"
TOO_LONG = "The details are too long to show here, so this can only be approved on the site."
APPROVED, DENIED = "Approved.", "Denied."
CLOSED = "This request is no longer open."
NOT_ENTITLED = "You may not answer this request."

# What a platform would read as markup even in a code block.
_MARKUP = re.compile(r"[`<]|&(?=\w+;)|\*(?=\*)")


def record(conversation: Bot, call: ToolCall) -> None:
    """In the transaction that asks or answers, queue the posting or the closing of the call's card."""
    _enqueue(conversation, call, "asked" if call.status == CallStatus.NEEDS_APPROVAL else "answered")


def _enqueue(conversation: Bot, call: ToolCall, cause: str, message_id: str | None = None) -> None:
    jobs.enqueue(
        conversation,
        kind=Kind.DELIVERY,
        lane=LANE,
        callback="_show_approval",
        payload={"call": call.pk, "message": message_id},
        idempotency_key=_key(call, cause),
        max_attempts=conf().DELIVERY_ATTEMPTS,
        source=Source.MESSENGER,
        origin_turn=call.submission_id,
        origin_fiber=None,
        trace_context=call.submission.trace_context if spans.tracer() else None,
    )


def _key(call: ToolCall, cause: str) -> str:
    return f"approval:{call.pk}:{cause}"


def _calls(conversation: Bot) -> ToolCallQuerySet:
    return ToolCall.objects.filter(**conversation._address.filter, needs_approval=True)


async def show(conversation: Bot, payload: Json) -> None:
    """Bring the card up to date with its call: post it while the call is open, and close it afterwards."""
    rows = _calls(conversation).filter(pk=payload["call"])
    if (call := await db.read(rows.first)) and call.status == CallStatus.NEEDS_APPROVAL:
        await _wait_for_reply(conversation, call)
        call = await db.read(rows.first)
    if call is None:
        return
    asked = conversation.fibers.filter(idempotency_key=_key(call, "asked"))
    message_id = payload["message"] or await db.read(asked.values_list("snapshot", flat=True).first)
    is_open = call.status == CallStatus.NEEDS_APPROVAL

    async def write(platform: Platform, thread_id: str) -> None:
        try:
            async with platforms.calling():
                if not is_open:
                    await platform.adapter.edit_message(thread_id, message_id, _closed_card(call))
                    return
                posted = await platform.adapter.post_message(thread_id, _open_card(call))
        except Exception as error:
            if platform.refusal(error) is None:
                raise
            if is_open:  # Otherwise the card is closed already, or someone has deleted it.
                raise GiveUp(f"The platform refused the card. {type(error).__name__}: {error}") from error
        else:
            await conversation.fiber.astash(posted.id)

    if is_open != bool(message_id):
        await threads.on_platform(conversation, write)


async def _wait_for_reply(conversation: Bot, call: ToolCall) -> None:
    """So that the card comes after the words that lead up to it."""
    unposted = conversation.fibers.open().filter(lane=replies.LANE, origin_turn=call.submission_id)
    with suppress(TimeoutError):
        await Waiter(conversation._address, replies.LANE).until(
            lambda: None if unposted.exists() else True, timeout=WAIT_FOR_REPLY_SECONDS
        )


def _open_card(call: ToolCall) -> CardElement:
    details = _details(call)
    buttons = [Button(id=DENY, label="Deny", style="danger", value=str(call.pk))]
    if details:
        buttons.insert(0, Button(id=APPROVE, label="Approve", style="primary", value=str(call.pk)))
    return Card(title=TITLE, children=[Text(details or f"`{call.tool}`\n{TOO_LONG}"), Actions(buttons)])


def _closed_card(call: ToolCall) -> CardElement:
    outcomes = {True: APPROVED, False: DENIED, None: CLOSED}
    outcome = EXPIRED if call.error == EXPIRED else outcomes[call.approved]
    return Card(title=outcome, children=[Text(_details(call) or f"`{call.tool}`")])


def _details(call: ToolCall) -> str | None:
    """The whole call, or None: nobody should approve what they cannot see. The model wrote the arguments."""
    text = json.dumps(call.arguments, ensure_ascii=False, indent=2)
    if len(text) > LONGEST_CALL:
        return None
    text = "".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text)
    text = _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    details = mentions.escape(f"```\n{call.tool} {text}\n```", is_whole=True)
    return details if len(details) <= LONGEST_CALL else None


def answer(bot: Bot, click: ActionEvent) -> str:
    """Act on a click, and return what to tell the person. A click can be forged, apart from who made it."""
    if not ((pk := re.fullmatch(r"[0-9]{1,18}", click.value or "")) and threads.exists(bot, click.thread_id)):
        return CLOSED
    conversation = bot.for_thread(click.thread_id)
    if (user := _site_user(conversation, click.adapter.name, click.user.user_id)) is None:
        return NOT_ENTITLED
    rows = _calls(conversation).filter(pk=pk[0])
    if (call := rows.first()) is None or rows.expired().exists():  # The sweep will close its card.
        return CLOSED
    approved = click.action_id == APPROVE
    if approved and call.status == CallStatus.NEEDS_APPROVAL and _details(call) is None:
        return TOO_LONG
    try:
        if conversation.answer_approval(call.call_id, approved, user=user):
            return APPROVED if approved else DENIED
    except PermissionDenied as refusal:
        return str(refusal) or NOT_ENTITLED
    # The card still has buttons if it was posted twice, or if its call ended with no answer.
    _enqueue(conversation, call, f"clicked:{click.message_id}"[:100], click.message_id)
    return CLOSED


def is_sender(conversation: Bot, turn: Submission, user: Any) -> bool:
    """Whether the user wrote one of the thread's messages that were last taken before the turn began."""
    turns = conversation.submissions.filter(source=Source.MESSENGER, pk__lte=turn.pk).order_by("-pk")
    # A turn that follows an approval, or that a tool has scheduled, has no authors of its own.
    for messages in turns.values_list("messages", flat=True).iterator(chunk_size=10):
        about = messages[-1].get("metadata") if messages else None
        if isinstance(about, dict) and about.keys() >= {"authors", "thread_id"}:
            platform = about["thread_id"].partition(":")[0]
            return any(_site_user(conversation, platform, each["id"]) == user for each in about["authors"])
    return False


def _site_user(conversation: Bot, platform: str, user_id: str) -> Any:
    if not conversation._has_messenger_users():
        return None
    user = user_code.call_blocking(conversation.get_messenger_user, platform, user_id)
    return user if getattr(user, "pk", None) is not None and getattr(user, "is_active", False) else None


async def tell(platform: Platform, click: ActionEvent, text: str) -> None:
    try:
        async with platforms.calling():
            await platform.answer_click(click, text)
    except Exception as error:
        logger.warning("A click in %s could not be told its outcome: %r", click.thread_id, error)
