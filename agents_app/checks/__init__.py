"""System checks. Servers and workers run them as they start, the deployment ones too."""

import logging
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from agents_app.checks import (
    admin_tenants,
    declarations,
    model_options,
    pydantic_agents,
    rate_limits,
    services,
    storage,
    toolsets,
    wiring,
)
from agents_app.conf import setting_problems

logger = logging.getLogger(__name__)

TAG = "agents"


def refuse_to_start_on_errors() -> None:
    found = checks.run_checks(tags=[TAG], include_deployment_checks=True)
    reported = [message for message in found if not message.is_silenced()]
    if errors := [str(message) for message in reported if message.is_serious()]:
        raise ImproperlyConfigured("\n".join(["The agents cannot start.", *errors]))
    for warning in reported:  # Daphne and Celery would show none.
        logger.warning("%s", warning)


@checks.register(TAG)
def check_configuration(**kwargs: Any) -> list[checks.CheckMessage]:
    if wrong := setting_problems():
        return [checks.Error(problem, id="agents_app.E001") for problem in wrong]
    return [
        *services.database(),
        *services.channel_layer(),
        *services.broker(),
        *storage.storage(),
        *declarations.attributes(),
        *toolsets.attributes(),
        *declarations.permissions(),
        *model_options.attributes(),
        *pydantic_agents.attributes(),
        *declarations.lifetimes(),
        *admin_tenants.function(),
        *wiring.routes(),
        *wiring.asgi_application(),
        *wiring.development_server(),
        *wiring.time_zones(),
    ]


@checks.register(TAG, deploy=True)
def check_models_and_tools(**kwargs: Any) -> list[checks.CheckMessage]:
    """A deployment check only, because it is slow and a build machine has no API keys."""
    if setting_problems():
        return []
    return [*declarations.models(), *declarations.tool_signatures(), *rate_limits.providers()]
