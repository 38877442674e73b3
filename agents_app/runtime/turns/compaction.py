"""Summarises the older part of a long history in the background. The stored messages stay as they are."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from django.db.models import QuerySet

from agents_app.exceptions import OverBudget
from agents_app.models import Conversation, Fiber, Submission
from agents_app.models.fiber import Kind
from agents_app.models.leases import Lease
from agents_app.models.message import BATCH, IS_PINNED, Message
from agents_app.runtime.conversations import history
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions import model_options
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context
from agents_app.runtime.process import db, dispatch
from agents_app.runtime.turns.single_request import SingleRequest
from agents_app.wire.text import Json

logger = logging.getLogger(__name__)

MIN_REQUEST_TOKENS = 8000  # However low `compact_after` is, one request may take this much of the history.
# They suit the agent's replies, and would cut a summary short.
REPLY_SETTINGS = ("max_tokens", "stop_sequences")

Row = tuple[int, Json]


@dataclass(frozen=True)
class _Batch:
    """What one request summarises."""

    summary: Json | None
    rows: list[Row]


def queue_if_due(agent: AgentLike, conversation: Conversation, turn: Submission) -> None:
    """As a turn ends, under the conversation's lock."""
    tokens = model_options.compact_after(agent)
    if tokens is None or _last_to_summarise(agent, conversation, tokens) is None:
        return
    if not conversation.fibers.open().filter(lane=Kind.SUMMARY).exists():
        # It gets one attempt. The request has its own retries, and the next turn queues it again.
        Fiber.objects.create(
            conversation=conversation,
            kind=Kind.SUMMARY,
            lane=Kind.SUMMARY,
            callback="_summarize_history",
            origin_turn=turn.pk,
            trace_context=turn.trace_context,
        )
        dispatch.notify(dispatch.Queue(conversation.pk, Kind.SUMMARY))


async def summarize(agent: AgentLike) -> None:
    with suppress(Conversation.DoesNotExist):  # It was erased meanwhile.
        await _summarize(agent)


async def _summarize(agent: AgentLike) -> None:
    """Each batch is stored as it is done, so after a crash this goes on from the last one."""
    from agents_app.llm import summaries

    run, tokens = context.current_run(), model_options.compact_after(agent)
    if not (tokens and run and run.fiber and run.lease):
        return
    pk, limit = run.fiber.conversation_id, max(tokens, MIN_REQUEST_TOKENS)
    last = await db.read(lambda: _last_to_summarise(agent, Conversation.objects.get(pk=pk), tokens))
    while last and (batch := await db.read(_next_batch, pk, last, limit)).rows:
        earlier = batch.summary["text"] if batch.summary else ""
        prompt = summaries.prompt(earlier, [message for _, message in batch.rows], limit)
        request = SingleRequest(
            agent, prompt, instructions=summaries.INSTRUCTIONS, without_settings=REPLY_SETTINGS
        )
        try:
            text = await request.send(pk)
        except OverBudget as error:
            logger.warning("The history of %s is not summarised. %s", agent._address, error)
            return
        if not await db.write(_store, pk, run.lease, batch, text):
            return


def _unsummarised(conversation: Conversation) -> QuerySet[Message, Row]:
    summary = history.summary_of(conversation)
    rows = conversation.messages.filter(pk__gt=summary["through"] if summary else 0)
    return rows.exclude(IS_PINNED).order_by("pk").values_list("pk", "data")


def _last_to_summarise(agent: AgentLike, conversation: Conversation, tokens: int) -> int | None:
    """The pk of the newest message to summarise, or None if the history is still short enough."""
    from agents_app.llm import prices

    # Early enough that the summary is there before any message leaves the window.
    count = BATCH * 20 if agent.history_window is None else agent.history_window * 3 // 4
    newest = list(_unsummarised(conversation).reverse()[: count + 1])
    sizes = [prices.tokens_in(prices.history_length([message])) for _, message in newest]
    if len(newest) <= count and sum(sizes) <= tokens:
        return None
    # Whole exchanges are kept, up to half of each limit, and always the last, which may be continued.
    last, kept, has_reply = None, 0, False
    for index, (_, message) in enumerate(newest[:-1]):
        kept, has_reply = kept + sizes[index], has_reply or message["role"] == "assistant"
        if last and (kept > tokens // 2 or index >= count // 2):
            break
        if has_reply and message["role"] == "user" and newest[index + 1][1]["role"] != "user":
            last = newest[index + 1][0]
    return last


def _next_batch(conversation_pk: int, last: int, limit: int) -> _Batch:
    from agents_app.llm import prices

    conversation = Conversation.objects.get(pk=conversation_pk)
    rows: list[Row] = []
    for pk, message in _unsummarised(conversation).filter(pk__lte=last)[:BATCH]:
        limit -= prices.tokens_in(prices.history_length([message]))
        if rows and limit < 0:
            break
        rows.append((pk, message))
    return _Batch(history.summary_of(conversation), rows)


def _store(conversation_pk: int, lease: Lease, batch: _Batch, text: str) -> bool:
    """Returns False, and stores nothing, if what was summarised has been changed or deleted meanwhile."""
    with lock_conversation(conversation_pk) as conversation:
        lease.verify()
        through = batch.rows[-1][0]
        rows = list(_unsummarised(conversation).filter(pk__lte=through))
        if unchanged := _Batch(history.summary_of(conversation), rows) == batch:
            history.set_summary(conversation, text, through)
        return unchanged
