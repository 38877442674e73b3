"""Erases the conversations that visitors have abandoned."""

from agents_app.conf import conf
from agents_app.models import Conversation
from agents_app.runtime.process import clock, db

BATCH = 20  # Each is erased with all that it has.


def prune() -> bool:
    """One batch. Returns whether more may be left."""
    if not (lifetime := conf().KEEP_VISITOR_CONVERSATIONS):
        return False
    abandoned = Conversation.objects.of_visitors().filter(updated_at__lt=clock.now() - lifetime)

    def erase(pk: int) -> bool:
        # Chosen anew under its lock, since its visitor may have come back or signed in meanwhile.
        return any(row.delete() for row in abandoned.filter(pk=pk).locked(skip_locked=True))

    found = list(abandoned.order_by("updated_at").values_list("pk", flat=True)[:BATCH])
    return sum(db.transact(erase, pk) for pk in found) == BATCH
