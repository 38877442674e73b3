"""Marks a reply that did not end well, so that the chat can say so for as long as the history lasts."""

from agents_app.models import Conversation, Message, Status, Submission
from agents_app.models.submission import OVER_BUDGET, Action
from agents_app.wire.text import Json

_BY_FINISH_REASON = {"length": "cut-short", "content-filter": "filtered"}
_WORTH_RETRYING = ("failed", "cut-short")


def record(conversation: Conversation, submission: Submission) -> None:
    """Call it once the turn's reply is stored. A turn that ended well costs no statement."""
    if state := _state(submission):
        outcome: Json = {"state": state, "background": not submission.typed}
        if submission.typed and submission.status == Status.ERROR and state in _WORTH_RETRYING:
            outcome["retry"] = {"turn": submission.request_id, "user": str(submission.user_id)}
        _set(conversation, submission, outcome)


def reset(conversation: Conversation, submission: Submission) -> None:
    """Call it as a turn begins. One that brings no message is answering again where another has tried."""
    if submission.continuation or not submission.messages:
        _set(conversation, submission, None)


def _state(submission: Submission) -> str | None:
    if submission.status == Status.ABORTED:
        return "stopped"
    if submission.finish_reason in _BY_FINISH_REASON:
        return _BY_FINISH_REASON[submission.finish_reason]
    if submission.status == Status.ERROR:
        return "over-budget" if submission.error.startswith(OVER_BUDGET) else "failed"
    return None


def _set(conversation: Conversation, submission: Submission, outcome: Json | None) -> None:
    """It goes on the reply. If there is none, it goes on the message that the reply would have followed."""
    rows = conversation.messages.order_by("-pk").values_list("pk", "outcome")
    own = [submission.reply_id, *([submission.target] if submission.action == Action.ANSWER else [])]
    if (row := rows.filter(message_id__in=own).first() or rows.first()) and row[1] != outcome:
        Message.objects.filter(pk=row[0]).update(outcome=outcome)
        conversation.bump_version("history")
