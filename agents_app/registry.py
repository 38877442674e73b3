"""Gives each agent class its slug."""

import re
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from agents_app.runtime.definitions import agents


def slug_for(class_name: str) -> str:
    """Kebab case exactly as Cloudflare's client spells it, so that both arrive at the same address."""
    if class_name == class_name.upper():
        return class_name.lower().replace("_", "-")
    dashed = re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", class_name).removeprefix("-")
    return dashed.replace("_", "-").removesuffix("-")


def find_slug(typed: str) -> str:
    """The slug for an agent's name as a person types it: its slug in any letter case, or its class's name."""
    slug = next((s for s in (typed.strip().lower(), slug_for(typed.strip())) if s in agents.classes), typed)
    agents.class_for(slug)
    return slug


def register(agent_class: Any) -> None:
    slug = agent_class.slug = vars(agent_class).get("slug") or slug_for(agent_class.__name__)
    if not re.fullmatch("[a-z0-9-]{1,100}", slug):
        raise ImproperlyConfigured(
            f"{_path(agent_class)} needs a `slug` of lower-case letters, digits and dashes, not {slug!r}."
        )
    other = agents.classes.get(slug)
    if other and _path(other) != _path(agent_class):
        raise ImproperlyConfigured(
            f"{_path(other)} and {_path(agent_class)} are both called {slug!r}. Give one another `slug`."
        )
    agents.classes[slug] = agent_class


def _path(agent_class: Any) -> str:
    return f"{agent_class.__module__}.{agent_class.__qualname__}"
