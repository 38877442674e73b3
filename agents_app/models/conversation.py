from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

from django.conf import settings
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents_app.exceptions import InvalidInput
from agents_app.models import prepared, titles
from agents_app.models.base import JSONTextField, PrimaryQuerySet
from agents_app.wire.text import MAX_ID_LENGTH, identifier

VERSION_FIELDS = ("version", "history_version", "state_version", "cleared_version")

HAS_VISITOR = ~models.Q(visitor="")

ERASED_WITH_IT = models.DO_NOTHING
"""For a conversation's related rows, which `runtime.conversations.erasure` deletes after stopping work.

With CASCADE the admin would load and list every message and chunk before it deleted a user.
"""


class Address(NamedTuple):
    """Names a conversation, whether or not it exists yet."""

    agent: str
    name: str

    def __str__(self) -> str:
        return f"{self.agent}/{self.name}"

    @property
    def filter(self) -> dict[str, str]:
        """Lookups for the rows that belong to this conversation."""
        return {"conversation__agent": self.agent, "conversation__name": self.name}

    @staticmethod
    def check_name(name: object) -> str:
        checked = identifier(str(name) if isinstance(name, int | UUID) else name, "A conversation's name")
        if "/" in checked or checked in (".", ".."):
            raise InvalidInput(f"A conversation's name must fit in one segment of a path, unlike {name!r}.")
        return checked


class ConversationQuerySet(PrimaryQuerySet["Conversation"]):
    def at(self, address: Address) -> Self:
        return self.filter(agent=address.agent, name=address.name).defer("state")

    def listed(self, agent: str) -> Self:
        return self.filter(agent=agent, parent=None).defer("state", "summary").order_by("-updated_at", "-pk")

    def pk_at(self, address: Address) -> int | None:
        return next(iter(_pks_at(*address)), None)

    def of_visitors(self) -> Self:
        """An owner, even one that the site's code gives, takes the visitor's place."""
        return self.filter(HAS_VISITOR, owner=None)

    def of_visitor(self, key: str) -> Self:
        return self.of_visitors().filter(visitor=key)

    def handed_over(self) -> Self:
        return self.filter(handed_over_at__isnull=False)

    def locked(self, *, skip_locked: bool = False) -> Self:
        # "No key", so that rows which point here can still be inserted: submitting never waits.
        return self.select_for_update(no_key=True, skip_locked=skip_locked).defer("state")


class Conversation(models.Model):
    """One agent's history under one name. Its row is locked, briefly, for every change that clients see."""

    agent = models.CharField(_("agent"), max_length=100)
    name = models.CharField(_("name"), max_length=MAX_ID_LENGTH)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        verbose_name=_("owner"),
        null=True,
        blank=True,
        on_delete=models.CASCADE,
        related_name="agent_conversations",
    )
    # Empty for none. A sub-agent has a copy of its parent's, so that queries need no recursion.
    tenant = models.CharField(_("tenant"), max_length=MAX_ID_LENGTH, blank=True, default="", db_default="")
    # The key in the session of the visitor who has it, until they sign in.
    visitor = models.CharField(max_length=32, blank=True, default="", db_default="", editable=False)
    parent = models.ForeignKey(
        "self",
        verbose_name=_("parent"),
        null=True,
        blank=True,
        on_delete=models.CASCADE,
        related_name="children",
    )
    subject_type = models.ForeignKey(
        ContentType, null=True, blank=True, on_delete=models.SET_NULL, related_name="+", db_index=False
    )
    subject_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    # Its alias in `DATABASES`. Version 0.1.0 recorded none.
    subject_database = models.CharField(max_length=MAX_ID_LENGTH, blank=True, default="", db_default="")
    title = models.CharField(_("title"), max_length=titles.MAX_LENGTH, blank=True, default="", db_default="")
    # The id of the message that gave a default title. NULL until a row of version 0.1 has its title.
    title_message = models.CharField(  # noqa: DJ001
        max_length=MAX_ID_LENGTH, null=True, blank=True, default="", editable=False
    )
    # `{"value": ...}` once set, so that a state of null differs from none.
    state = JSONTextField(_("state"), null=True, blank=True)
    # What stands for the older messages in prompts: see `runtime.conversations.history`.
    summary = JSONTextField(null=True, blank=True, editable=False)
    # The pk of the message that prompts last began on, once the history has outgrown its window.
    window_start = models.BigIntegerField(null=True, blank=True, editable=False)
    # Set while people answer in place of the agent.
    handed_over_at = models.DateTimeField(_("handed over"), null=True, blank=True, editable=False)
    handover_reason = models.TextField(_("reason"), blank=True, default="", db_default="", editable=False)
    taken_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        verbose_name=_("taken by"),
        null=True,
        blank=True,
        editable=False,
        on_delete=models.SET_NULL,
        related_name="+",
        db_index=False,
        db_constraint=False,
    )
    # `version` counts changes. The others say at which count something last happened, so that a
    # process which missed any number of notifications can tell what to send to its sockets.
    version = models.BigIntegerField(default=0, editable=False)
    history_version = models.BigIntegerField(default=0, editable=False)
    state_version = models.BigIntegerField(default=0, editable=False)
    cleared_version = models.BigIntegerField(default=0, editable=False)
    # What clients have sent in one minute, which is counted from the epoch.
    sends_minute = models.BigIntegerField(default=0, editable=False)
    sends = models.PositiveIntegerField(default=0, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    updated_at = models.DateTimeField(_("last change"), default=timezone.now, editable=False)

    objects = ConversationQuerySet.as_manager()

    class Meta:
        verbose_name = _("conversation")
        verbose_name_plural = _("conversations")
        default_permissions = ("view", "change", "delete")
        indexes = [
            models.Index(fields=["subject_type", "subject_id"], name="agents_subjects"),
            models.Index(fields=["id"], condition=models.Q(title_message=None), name="agents_untitled"),
            models.Index(fields=["tenant"], name="agents_tenants"),
            *(
                models.Index(fields=[field], condition=models.Q(**{f"{field}__isnull": False}), name=name)
                for field, name in [("handed_over_at", "agents_inbox"), ("taken_by", "agents_taken")]
            ),
            models.Index(fields=["visitor"], condition=HAS_VISITOR, name="agents_visitors"),
        ]
        constraints = [models.UniqueConstraint(fields=["name", "agent"], name="agents_one_conversation")]

    def __str__(self) -> str:
        return str(self.address)

    @property
    def address(self) -> Address:
        return Address(self.agent, self.name)

    @property
    def is_handed_over(self) -> bool:
        return self.handed_over_at is not None

    def find_owner_id(self) -> Any:
        """A sub-agent works for its parent's owner."""
        return self.parent.find_owner_id() if self.owner_id is None and self.parent else self.owner_id

    def is_for_visitor(self) -> bool:
        return self.owner_id is None and bool(self.visitor or (self.parent and self.parent.is_for_visitor()))

    def bump_version(self, *what: Literal["history", "state", "cleared"]) -> int:
        """Count a change to this locked row, and return its version."""
        self.version += 1
        for name in what:
            setattr(self, f"{name}_version", self.version)
        return self.version

    def save_versions(self) -> None:
        self.updated_at = timezone.now()
        names = [*VERSION_FIELDS, "sends_minute", "sends", "updated_at", "title", "title_message"]
        prepared.update(Conversation, {"id": self.pk}, **{name: getattr(self, name) for name in names})


@prepared.select
def _pks_at(agent: str, name: str) -> models.QuerySet[Conversation, int]:
    return Conversation.objects.at(Address(agent, name)).values_list("pk", flat=True)
