"""The `AGENTS` setting: its keys, defaults and validation."""

from collections.abc import Iterator
from datetime import timedelta
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
)

from agents_app.budget import Budget
from agents_app.rate import Rates

_any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_listed = BeforeValidator(
    lambda value: value if isinstance(value, list | tuple) else [value] if value else []
)
_CENTURY = timedelta(days=36500)

Budgets = Annotated[list[Budget], _listed]
# Strict, because a bare 30 would be taken for seconds where days were meant.
Lifetime = Annotated[timedelta, Field(strict=True, ge=timedelta(minutes=1), le=_CENTURY)] | None


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    RUNNER: Annotated[Literal["embedded", "celery"], _any_case] = "embedded"
    LIVE_TURNS_IN_WEB: bool = True
    MAX_LIVE_TURNS: PositiveInt = 1000
    CONCURRENCY: PositiveInt = 32
    MAX_THREADS: PositiveInt = 256
    CHANNEL_LAYER: str = "default"
    LEASE_SECONDS: PositiveFloat = 10
    POLL_SECONDS: PositiveFloat = 0.5
    STALL_SECONDS: PositiveFloat = 120
    SHUTDOWN_SECONDS: PositiveFloat = 10
    DEPLOY_SECONDS: NonNegativeFloat = 900
    CALLBACK_TIMEOUT: PositiveFloat | None = None
    TOOL_TIMEOUT: PositiveFloat | None = None
    REAUTHORIZE_SECONDS: PositiveFloat = 45
    TICK_SECONDS: PositiveFloat = 5
    TRACE_CONTENT: bool = False
    MODEL_ATTEMPTS: PositiveInt = 4
    RATE_LIMITS: Rates = {}
    OUTPUT_ATTEMPTS: PositiveInt = 3
    CALLBACK_ATTEMPTS: PositiveInt = 3
    MAX_MESSAGE_BYTES: PositiveInt = 8 * 2**20
    MAX_REQUEST_BYTES: PositiveInt = 32 * 2**20
    MAX_REPLY_BYTES: PositiveInt = 64 * 2**20
    MAX_PENDING_TURNS: PositiveInt = 10_000
    MAX_PENDING_FIBERS: PositiveInt = 10_000
    MAX_SENDS_PER_MINUTE: PositiveInt | None = 60
    MAX_USER_SENDS_PER_MINUTE: PositiveInt | None = 120
    MAX_NEW_CHATS_PER_MINUTE: PositiveInt | None = 10
    MAX_VISITOR_SENDS_PER_MINUTE: PositiveInt | None = 10
    MAX_IP_SENDS_PER_HOUR: PositiveInt | None = 200
    MAX_FRAMES_PER_MINUTE: PositiveInt | None = 12_000

    STORAGE: str | None = None

    KEEP_CHUNKS: Lifetime = timedelta(days=1)
    KEEP_SUBMISSIONS: Lifetime = timedelta(days=30)
    KEEP_FIBERS: Lifetime = timedelta(days=30)
    KEEP_EMAILS: Lifetime = timedelta(days=30)
    KEEP_VISITOR_CONVERSATIONS: Lifetime = timedelta(days=30)
    KEEP_USAGE: Annotated[timedelta, Field(ge=timedelta(days=32), le=_CENTURY)] | None = timedelta(days=400)

    ADMIN_TENANTS: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None

    MAIL_DOMAIN: Annotated[str, StringConstraints(pattern=r"^[a-z0-9.-]*$"), _any_case] | None = None
    MAIL_TOKEN: str | None = None
    MAX_EMAIL_BYTES: PositiveInt = 36 * 2**20  # 25 MiB of attachments, once they are encoded.
    MAX_EMAILS_PER_HOUR: PositiveInt = 60
    DELIVERY_ATTEMPTS: PositiveInt = 40

    # Defaults for the agent attributes of the same names.
    MODEL: Any = None
    BUDGET: Budgets = []
    HISTORY_WINDOW: NonNegativeInt | None = 200
    MAX_PERSISTED_MESSAGES: PositiveInt | None = None
    MAX_CHAIN_DEPTH: PositiveInt = 100
    MAX_STEPS: PositiveInt = 20
    MESSAGE_CONCURRENCY: Literal["queue", "latest", "merge", "drop", "debounce"] = "queue"
    DEBOUNCE_SECONDS: PositiveFloat = 0.75
    APPROVAL_TIMEOUT: PositiveFloat = 7 * 24 * 3600


def problems(values: object) -> Iterator[tuple[str, str]]:
    """Each wrong key of a settings dict, with what is wrong with it."""
    try:
        Settings.model_validate(values)
    except ValidationError as invalid:
        for error in invalid.errors():
            key = str(error["loc"][0]) if error["loc"] else ""
            if inside := [part for part in error["loc"][1:] if isinstance(part, str)]:
                yield key, f"has {inside[-1]!r}: {error['input']!r}. {error['msg']}."
            elif error["type"] != "extra_forbidden":
                yield key, f"is {error['input']!r}. {error['msg']}."
            elif close := get_close_matches(key.upper(), Settings.model_fields, n=1):
                yield key, f"is not a setting. Did you mean {close[0]!r}?"
            else:
                yield key, f"is not a setting. The settings are {', '.join(Settings.model_fields)}."


def setting_problems() -> list[str]:
    found = problems(getattr(settings, "AGENTS", {}))
    return [f"AGENTS[{key!r}] {problem}" if key else f"AGENTS {problem}" for key, problem in found]


@cache
def conf() -> Settings:
    if found := setting_problems():
        raise ImproperlyConfigured(" ".join(found))
    return Settings.model_validate(getattr(settings, "AGENTS", {}))


@receiver(setting_changed)
def _reload(*, setting: str, **kwargs: Any) -> None:
    if setting == "AGENTS":
        conf.cache_clear()


class _Default:
    def __set_name__(self, owner: type, name: str) -> None:
        self.key = name.upper()

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(conf(), self.key)


def from_settings() -> Any:
    """A class attribute that reads the setting of its own name, until a subclass overrides it."""
    return _Default()
