"""Usage rows, and the budgets that are checked against them."""

import json
from typing import TYPE_CHECKING
from uuid import UUID

from django.db.models import QuerySet

from agents_app.budget import Budget
from agents_app.exceptions import OverBudget
from agents_app.models import Conversation, Source, Submission, Usage, prepared
from agents_app.models.leases import Lease
from agents_app.models.submission import OVER_BUDGET
from agents_app.models.usage import Totals
from agents_app.runtime.definitions.budgets import BY_OWNER, start_of
from agents_app.runtime.process import clock
from agents_app.runtime.turns import subtotals
from agents_app.wire.text import Json

if TYPE_CHECKING:
    from agents_app.llm.prices import Used


def fields_of(expected: "Used", *, at_chunk: int | None) -> Json:
    return {**vars(expected), "open_at_chunk": at_chunk}


def begin(
    lease: Lease | None, submission: Submission, budgets: list[Budget], request_id: UUID, fields: Json
) -> None:
    """For a request outside any turn, `submission` is an unsaved one that only names the conversation."""
    if lease:
        lease.verify()
    if not (found := _payer(submission.conversation_id)):
        raise Conversation.DoesNotExist("The conversation has been deleted.")
    record(found[0], submission, budgets, request_id, fields)


def record(
    conversation: Conversation, submission: Submission, budgets: list[Budget], request_id: UUID, fields: Json
) -> None:
    """Record a request before it is made, unless a budget has run out."""
    owner = conversation.find_owner_id()
    for_visitor = conversation.is_for_visitor() or (submission.source == Source.VISITOR and owner is None)
    for budget in budgets:
        others = Usage.objects.exclude(request_id=request_id)  # This may be the repeat of a commit.
        since = start_of(budget.period)
        if budget.scope == "visitors":
            if for_visitor:
                rows = others.filter(for_visitor=True)
                _check(budget, "group of all visitors", subtotals.spent("visitors", rows, since))
        elif budget.scope == "tenant" and (tenant := conversation.tenant):
            _check(budget, "tenant", subtotals.spent(f"tenant {tenant}", others.filter(tenant=tenant), since))
        elif budget.scope in BY_OWNER and owner is not None:
            _check(budget, "owner", others.filter(owner=owner, created_at__gte=since).totals())
        else:
            rows = others.filter(conversation=submission.conversation_id, created_at__gte=since)
            _check(budget, "conversation", rows.totals())
    row = prepared.new(
        Usage,
        request_id=request_id,
        conversation_id=submission.conversation_id,
        submission_id=submission.pk,
        owner_id=owner,
        for_visitor=for_visitor,
        tenant=conversation.tenant,
        created_at=clock.now(),
        **fields,
    )
    prepared.insert(row, ignore_conflicts=True)


@prepared.select
def _payer(conversation: int) -> QuerySet[Conversation]:
    return Conversation.objects.only("owner", "visitor", "parent", "tenant").filter(pk=conversation)


def withdraw(request_id: UUID) -> None:
    """For a request that was recorded and then not made."""
    Usage.objects.filter(request_id=request_id).delete()


def settle(request_id: UUID, used: "Used") -> None:
    """Record what a request used. This needs no lease: the usage is real, whoever holds the turn now."""
    prepared.update(Usage, {"request_id": request_id}, open_at_chunk=None, **vars(used))


def settle_cut_off(submission: Submission, bodies: list[str]) -> None:
    """Estimate the usage of unfinished requests from the chunk log, since their process may be gone."""
    for row in submission.usage.exclude(open_at_chunk=None):
        from agents_app.llm import prices

        length = sum(prices.output_length(json.loads(body)) for body in bodies[row.open_at_chunk :])
        used = prices.estimate(row.provider, row.model, row.input_tokens, prices.tokens_in(length))
        submission.usage.filter(pk=row.pk).exclude(open_at_chunk=None).update(
            open_at_chunk=None, **vars(used)
        )


def _check(budget: Budget, scope: str, spent: Totals) -> None:
    prefix = f"{OVER_BUDGET} This {budget.period}, the {scope} has used"
    if budget.tokens is not None and spent.tokens >= budget.tokens:
        raise OverBudget(f"{prefix} {spent.tokens:,} of {budget.tokens:,} tokens.")
    if budget.cost is not None and spent.cost >= budget.cost:
        raise OverBudget(f"{prefix} ${spent.cost:,.4f} of ${budget.cost:,}.")
