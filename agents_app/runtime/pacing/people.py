"""Which work a person is waiting for."""

from django.db.models import Exists, OuterRef, QuerySet

from agents_app.models import Fiber, Source, Submission
from agents_app.models.fiber import Kind


def awaited_conversations() -> set[int]:
    """Those with a person's turn, which anything else in them may hold up."""
    by_messengers = _from_messengers(Submission.objects.all_open()).values_list("conversation", flat=True)
    return _awaited_by_clients().union(by_messengers)


def is_awaited(work: Submission | Fiber) -> bool:
    if isinstance(work, Fiber) and work.kind == Kind.MESSAGE:
        return True
    turns = Submission.objects.open().filter(conversation=work.conversation_id)
    return _from_messengers(turns).exists() or work.conversation_id in _awaited_by_clients()


def _awaited_by_clients() -> set[int]:
    """The conversations of clients' turns, and those that they wait for."""
    rows = list(Submission.objects.live().values_list("conversation", "waits_for"))
    found = {conversation for conversation, _ in rows}
    while further := {other for _, other in rows if other} - found:
        found |= further
        running = Submission.objects.running().filter(conversation__in=further)
        rows = list(running.values_list("conversation", "waits_for"))
    return found


def _from_messengers(turns: QuerySet[Submission]) -> QuerySet[Submission]:
    """A schedule that such a turn makes has the same source, so the source alone does not tell."""
    message = Fiber.objects.filter(pk=OuterRef("origin_fiber"), kind=Kind.MESSAGE)
    return turns.filter(Exists(message), source=Source.MESSENGER)
