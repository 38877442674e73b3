"""A model's name together with the API key to use for it."""

import re
from dataclasses import dataclass

from django.core.exceptions import ImproperlyConfigured
from django.views.decorators.debug import sensitive_variables
from pydantic import SecretStr


@dataclass(frozen=True)
class KeyedModel:
    name: str
    api_key: SecretStr


@sensitive_variables()
def with_key(name: str, api_key: str | SecretStr) -> KeyedModel:
    """The named model, to be asked with this key instead of the one in the environment."""
    key = api_key.get_secret_value() if isinstance(api_key, SecretStr) else api_key
    # A provider would replace a blank key with the site's own, and quote an illegal one in its error.
    if not (isinstance(key, str) and re.fullmatch("[!-~]+", key.strip())):
        raise ImproperlyConfigured("An API key must be printable ASCII text, not blank and with no spaces.")
    return KeyedModel(name, SecretStr(key.strip()))
