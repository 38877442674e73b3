"""From the `MODEL` setting, or an agent's own choice, to a Pydantic AI model."""

import asyncio
import inspect
import logging
import os
import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakSet, finalize

from cachetools import Cache, LRUCache
from django.core.exceptions import ImproperlyConfigured
from django.views.decorators.debug import sensitive_variables
from pydantic import SecretStr
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from agents_app.keyed_model import KeyedModel
from agents_app.llm import internals, sdk_requests, tool_schemas
from agents_app.llm.client import new_client, share_connections

logger = logging.getLogger(__name__)

NO_MODEL = "No model is chosen. Set AGENTS['MODEL'], or the agent's `model`, to 'provider:model'."
KEPT_MODELS = 256
OLLAMA_ADDRESS = "http://localhost:11434/v1"

_NAME = re.compile(r"(?:(?P<provider>[^:@]+):)?(?P<model>.*?)(?:@(?P<address>https?://.+))?", re.I | re.S)
_BARE_ADDRESS = re.compile(r"@(localhost|[\w.-]+:\d+)(/.*)?$")
_ADDRESS_OPTIONS = ("azure_endpoint", "api_base", "base_url")
# These providers also get our own HTTP client.
_EXTRAS = {
    "anthropic": "anthropic",
    "ollama": "openai",
    "openai": "openai",
    "openai-chat": "openai",
    "openai-responses": "openai",
}

# An HTTP client keeps its connections open between turns, and belongs to the loop that first used it.
_models: dict[asyncio.AbstractEventLoop, LRUCache[object, Model]] = {}
_own_clients: WeakSet[object] = WeakSet()
_keys: dict[int, str] = {}  # By the id of each living model that `with_key` named.

test_models: list[Model] = []
"""Set by `scripted_model`. The last one, if any, is used for every agent."""


def get_model(choice: object) -> Model:
    if test_models:
        return test_models[-1]
    if isinstance(choice, Model):
        return choice
    if isinstance(choice, list | tuple):
        return _in_order([get_model(each) for each in choice if each is not None])
    if not isinstance(choice, Hashable):
        return build_model(choice)
    if (loop := asyncio.get_running_loop()) not in _models:
        for closed in [other for other in list(_models) if other.is_closed()]:
            _models.pop(closed, None)
        _models[loop] = LRUCache(KEPT_MODELS)
    built = _models[loop]
    if choice not in built:
        built[choice] = build_model(choice)
    return built[choice]


def already_built(choice: object) -> Model | None:
    """What `get_model` will give, if that is known without running any code. From any thread."""
    if test_models or isinstance(choice, Model):
        return get_model(choice)
    for built in list(_models.values()) if isinstance(choice, str) else ():
        with suppress(KeyError):  # The base class's lookup changes nothing, so it needs no lock.
            return Cache.__getitem__(built, choice)
    return None


def names_of(model: Model, failed_attempts: int = 0) -> tuple[str, str]:
    """The provider and name of the model that is asked once that many in a list have failed."""
    asked = members(model)[: failed_attempts + 1][-1]
    return asked.system, asked.model_name


def api_key_of(model: Model) -> str:
    key = _keys.get(id(model)) or getattr(getattr(model, "client", None), "api_key", None)
    return key if isinstance(key, str) else ""


def pool_connections(choice: object) -> None:
    """For what the site's code chose for one turn, which may hold newly built models."""
    for each in choice if isinstance(choice, list | tuple) else [choice]:
        for model in members(each) if isinstance(each, Model) else ():
            share_connections(model)


def has_own_client(model: Model) -> bool:
    """Whether its requests go through `new_client()`."""
    return getattr(model, "client", None) in _own_clients


def members(model: Model) -> list[Model]:
    """The models that speak to a provider when this one is asked."""
    if isinstance(model, FallbackModel):
        return [member for each in model.models for member in members(each)]
    return members(model.wrapped) if isinstance(model, WrapperModel) else [model]


def build_model(choice: object) -> Model:
    """`choice` is a name, a name with a key, a model, a list of those, or a function that returns one."""
    if isinstance(choice, Model):
        return choice
    if callable(choice):
        return build_model(choice())
    if isinstance(choice, list | tuple):
        return _in_order([build_model(each) for each in choice if each is not None])
    choice, key = (choice.name, choice.api_key) if isinstance(choice, KeyedModel) else (choice, None)
    if not isinstance(choice, str) or not (name := _NAME.fullmatch(choice.strip())) or not name["model"]:
        raise ImproperlyConfigured(NO_MODEL)
    provider = (name["provider"] or "").lower()
    label = f"{provider}:{name['model']}" if provider else name["model"]
    try:
        model = _infer(label, name["address"], key)
    except Exception as error:  # Each SDK has its own exception for a missing key.
        advice = str(error)
        if isinstance(error, ImportError) and provider in _EXTRAS:
            advice = f"Install its SDK: pip install 'django-durable-agents[{_EXTRAS[provider]}]'"
        raise ImproperlyConfigured(f"The model {label!r} cannot be used. {advice}") from error
    if has_own_client(model):
        _shorten_requests(model)
    if key:
        _keys[id(model)] = key.get_secret_value()
        finalize(model, _keys.pop, id(model), None)
    return model


def _shorten_requests(model: Any) -> None:
    """Only for a model that we built, since this changes it and its client."""
    tool_schemas.keep_adapted_schemas(model)
    tool_schemas.keep_prepared_request(model)
    if not (client := internals.http_client_of(model)):
        return
    sdk_requests.reuse_heads(model, client)
    if internals.api_of(model) != "messages":  # Anthropic's SDK also traces and resumes its requests.
        from agents_app.llm import direct_requests

        direct_requests.install(model.client, client)


def _in_order(models: list[Model]) -> Model:
    if not models:
        raise ImproperlyConfigured(NO_MODEL)
    return FallbackModel(*models, fallback_on=_falls_back) if models[1:] else models[0]


def _falls_back(error: Exception) -> bool:
    if isinstance(error, ModelAPIError):  # Its text is not logged, since it may quote the key.
        logger.warning("The model %s failed with %s.", error.model_name, type(error).__name__)
    return isinstance(error, ModelAPIError)


@sensitive_variables()
def _infer(label: str, address: str | None, key: SecretStr | None) -> Model:
    if _BARE_ADDRESS.search(label):  # Taken for part of a name, it would send prompts to the default host.
        raise ValueError("Its address must start with http:// or https://.")
    if ":" not in label and label != "test":
        raise ValueError("Name its provider too, as in 'openai:MODEL' or 'ollama:MODEL'.")
    if label.startswith("ollama:"):
        address = address or os.environ.get("OLLAMA_BASE_URL") or OLLAMA_ADDRESS

    def make_provider(provider: str) -> Provider[Any]:
        options: dict[str, Any] = {_address_option(provider): address} if address else {}
        if key:
            options["api_key"] = key.get_secret_value()
        if provider not in _EXTRAS:
            return infer_provider_class(provider)(**options) if options else infer_provider(provider)
        options["http_client"] = new_client(shared=bool(key))
        made = infer_provider_class(provider)(**options)
        made.client.max_retries = 0  # Once, where the setting would copy the client for each request.
        _own_clients.add(made.client)
        return made

    return infer_model(label, make_provider)


def _address_option(provider: str) -> str:
    parameters = inspect.signature(infer_provider_class(provider)).parameters
    for name in _ADDRESS_OPTIONS:
        if name in parameters:
            return name
    raise ValueError("Its provider takes no address. Name an OpenAI-compatible one as 'openai-chat:'.")
