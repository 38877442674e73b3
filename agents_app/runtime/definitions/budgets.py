"""What an agent's `budget` means."""

from datetime import datetime

from django.utils import timezone
from pydantic import TypeAdapter, ValidationError

from agents_app.budget import Budget
from agents_app.conf import Budgets
from agents_app.runtime.definitions import agents
from agents_app.runtime.process import clock

BY_OWNER = ("owner", "tenant")  # The latter, for a conversation that has no tenant.

as_budgets = TypeAdapter[list[Budget]](Budgets).validate_python


def start_of(period: str) -> datetime:
    """When this day or month began, in the site's time zone."""
    now = clock.now()
    now = timezone.localtime(now, timezone.get_default_timezone()) if timezone.is_aware(now) else now
    day = 1 if period == "month" else now.day
    return now.replace(day=day, hour=0, minute=0, second=0, microsecond=0, fold=0)


def may_count_by_owner() -> bool:
    """Whether any agent may have a budget that counts by owner."""
    try:
        declared = (as_budgets(getattr(agent, "budget", None)) for agent in agents.classes.values())
        return any(budget.scope in BY_OWNER for budgets in declared for budget in budgets)
    except ValidationError:  # A property, whose value depends on the conversation.
        return True
