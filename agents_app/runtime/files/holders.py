"""Which rows keep a file from being deleted."""

from typing import Any

from django.db.models import F, Q, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import Contains

from agents_app.models import Fiber, Message, ReceivedEmail, StoredFile, Submission
from agents_app.models.fiber import Kind
from agents_app.models.leases import IS_OPEN


def is_used(file: StoredFile) -> bool:
    """Call it with the file's row locked."""

    def named_in(field: str) -> Q:
        return Q(Contains(Cast(field, TextField()), f'"{file.reference}"'))

    # A turn that has ended can be retried, and its result can be read, until it is pruned.
    not_cleared = IS_OPEN | Q(ended_version__gt=F("conversation__cleared_version"))
    in_turn = Q(pk=file.turn) | named_in("messages") | named_in("base") | named_in("reply")
    holders: dict[Any, Q] = {
        Submission: not_cleared & in_turn,
        Message: named_in("data"),
        ReceivedEmail: Q(file=file.reference),
        Fiber: Q(kind=Kind.DELIVERY) & named_in("payload"),
    }
    return file.conversation_id is not None and any(
        model.objects.filter(holds, conversation=file.conversation_id).exists()
        for model, holds in holders.items()
    )
