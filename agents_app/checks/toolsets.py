"""The agents' toolsets and native tools. These only warn, since a site may use the names for its own ends."""

import inspect
from collections.abc import Iterator

from django.core import checks

from agents_app.agent import Agent
from agents_app.runtime.definitions import agents, toolsets
from agents_app.runtime.definitions.newer_names import has_hook
from agents_app.runtime.definitions.tools import Tool


def attributes() -> Iterator[checks.CheckMessage]:
    for agent_class in agents.classes.values():
        for name in (*toolsets.EXAMPLES, *toolsets.HOOKS):
            value = inspect.getattr_static(agent_class, name)
            if value is vars(Agent)[name] or value is None or isinstance(value, Tool):
                continue
            if name in toolsets.EXAMPLES:
                problem = toolsets.problem_with(name, value)
            elif has_hook(agent_class("check"), name):
                continue
            else:
                problem = f"must be a method that takes the turn: def {name}(self, turn)."
            if problem:
                hint = "Until then it is ignored."
                yield checks.Warning(f"`{name}` {problem}", hint, obj=agent_class, id="agents_app.W020")
