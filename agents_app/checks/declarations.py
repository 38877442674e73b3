"""What the site has declared: its agents' attributes, models and tools, and how long records are kept."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from difflib import get_close_matches
from types import MethodType

from django.apps import apps
from django.contrib.auth import get_permission_codename
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from pydantic import ValidationError

from agents_app.agent import Agent
from agents_app.conf import Settings, conf, problems
from agents_app.runtime.definitions import agents, model_options, pydantic_agents, tools
from agents_app.runtime.definitions.agents import AgentLike, is_computed
from agents_app.runtime.definitions.budgets import as_budgets

LONGEST_RETRIES = timedelta(days=3)  # How long Stripe retries a webhook.


def attributes() -> Iterator[checks.CheckMessage]:
    names = [key.lower() for key in Settings.model_fields if key.lower() in vars(Agent)]
    for agent_class in agents.classes.values():
        for name in names:
            value = inspect.getattr_static(agent_class, name)
            if not hasattr(type(value), "__get__"):  # A property, or the default from the settings.
                for problem in _problems(name.upper(), value):
                    yield checks.Error(f"`{name}` {problem}", obj=agent_class, id="agents_app.E004")


def _problems(key: str, value: object) -> list[str]:
    if found := [problem for _, problem in problems({key: value})]:
        return found
    # A setting is converted, as from "50" to 50, but an attribute is used as it stands.
    converted = getattr(Settings.model_validate({key: value}), key)
    if isinstance(converted, int | float) and not isinstance(value, (int, type(converted))):
        return [f"is {value!r}. Write it as {converted!r}."]
    return []


def permissions() -> Iterator[checks.CheckMessage]:
    """Only a warning, since a data migration or an authentication backend may define a permission too."""
    known = set(_declared_permissions())
    for agent_class in agents.classes.values():
        for name in tools.attribute_names(agent_class):
            tool = inspect.getattr_static(agent_class, name)
            if isinstance(wanted := tool.needs_approval, str) and wanted not in known:
                close = get_close_matches(wanted, known, n=1)
                yield checks.Warning(
                    f"The tool {tool.name!r} needs the permission {wanted!r}, which no model declares. "
                    "Only superusers could approve it.",
                    hint=f"Did you mean {close[0]!r}?" if close else "Add it to a model's Meta.permissions.",
                    obj=agent_class,
                    id="agents_app.W011",
                )


def _declared_permissions() -> Iterator[str]:
    for meta in (model._meta for model in apps.get_models()):
        defaults = [get_permission_codename(action, meta) for action in meta.default_permissions]
        for codename in [*defaults, *(codename for codename, _ in meta.permissions)]:
            yield f"{meta.app_label}.{codename}"


def lifetimes() -> Iterator[checks.CheckMessage]:
    for key in ("KEEP_SUBMISSIONS", "KEEP_FIBERS", "KEEP_EMAILS"):
        if (lifetime := getattr(conf(), key)) and lifetime < LONGEST_RETRIES:
            yield checks.Warning(
                f"AGENTS[{key!r}] is so short that a late retry of a webhook or a mail would count as new.",
                hint=f"A key lasts as long as its row. Keep those for {LONGEST_RETRIES.days} days or more.",
                id="agents_app.W009",
            )


def models() -> Iterator[checks.CheckMessage]:
    from agents_app.llm import prices, providers, step  # noqa: F401 - so that no turn waits for the import.

    unchecked = [
        agent
        for agent in _handles()
        if not is_computed(agent, "model")
        and not isinstance(agent.model, MethodType)
        and (agent._overrides("model") or not getattr(pydantic_agents.declared(agent), "model", None))
        and (agent.model or not (agent._overrides("on_chat_message") or model_options.chooses_model(agent)))
    ]
    while unchecked:  # Each choice is built once.
        choice = unchecked[0].model
        sharing = [unchecked[0], *(agent for agent in unchecked[1:] if agent.model == choice)]
        unchecked = [agent for agent in unchecked if agent not in sharing]
        try:
            model = providers.build_model(choice)
        except ImproperlyConfigured as error:
            yield checks.Error(str(error), obj=type(sharing[0]), id="agents_app.E005")
            continue
        for member in providers.members(model) if any(map(_limits_cost, sharing)) else ():
            if prices.estimate(member.system, member.model_name, 1).cost is None:
                yield checks.Warning(
                    f"No price is known for {member.model_name!r}, so a budget of cost does not limit it.",
                    hint="Limit tokens instead, or upgrade genai-prices.",
                    id="agents_app.W010",
                )


def tool_signatures() -> Iterator[checks.CheckMessage]:
    for agent in _handles():
        for tool in tools.declared_tools(agent):
            try:
                tool.describe()
            except Exception as error:
                problem = f"The tool {tool.name!r} cannot be described to a model: {error}"
                yield checks.Error(problem, obj=type(agent), id="agents_app.E006")


def _handles() -> Iterator[AgentLike]:
    return (make("check") for make in agents.classes.values())


def _limits_cost(agent: AgentLike) -> bool:
    with suppress(ValidationError):  # `attributes` reports that.
        budgets = [] if is_computed(agent, "budget") else as_budgets(agent.budget)
        return any(budget.cost is not None for budget in budgets)
    return False
