"""Refuses waits that could never end."""

import asyncio

from django.core.exceptions import SynchronousOnlyOperation

from agents_app.exceptions import WouldDeadlock
from agents_app.models import Submission
from agents_app.models.conversation import Address
from agents_app.models.leases import Lease
from agents_app.runtime.execution import context
from agents_app.runtime.process import db

ADVICE = "Use submit_messages(), which does not wait."


def refuse_on_event_loop(name: str, async_variant: str | None = None) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise SynchronousOnlyOperation(
        f"{name} would block the event loop. Use `await {async_variant or 'a' + name}()`."
    )


def refuse_wait_for_turn(address: Address) -> None:
    """Raise, before anything is recorded, if the caller could never get the turn that it would wait for."""
    if refuse_wait_for_fiber(ADVICE) == str(address):
        raise WouldDeadlock(f"A turn cannot wait for a later turn of its own conversation. {ADVICE}")


def refuse_wait_for_fiber(advice: str = "Leave out wait_for_completion.") -> str:
    """Raise if waiting for a fiber could never end.

    Returns the address of the conversation whose running turn is blocked on the caller, or "" if there is
    none.
    """
    if db.in_transaction():
        raise WouldDeadlock(f"Nothing can run until this transaction commits. {advice}")
    run = context.current_run()
    if run and run.kind == "start":
        raise WouldDeadlock(f"Turns and callbacks wait for on_start, so it cannot wait for them. {advice}")
    if run and run.kind == "turn":
        return str(run.agent._address)
    return run.fiber.holds_up if run and run.fiber else ""


def refuse_cycle(lease: Lease, conversation_pk: int | None) -> None:
    seen = set()
    while conversation_pk and conversation_pk not in seen:
        seen.add(conversation_pk)
        holder = (
            Submission.objects.running()
            .filter(conversation_id=conversation_pk)
            .values_list("pk", "waits_for")
        )
        holder_pk, conversation_pk = holder.first() or (None, None)
        if holder_pk == lease.pk:
            raise WouldDeadlock(f"Turns of different conversations are waiting for each other. {ADVICE}")
