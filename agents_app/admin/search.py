"""Admin search: by ids, which must match whole so that an index can be used, by people, and by phrases."""

import re
import time
from functools import cached_property
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import CharField, Q, QuerySet

from agents_app.admin import phrases
from agents_app.mail.composing import KEY_PREFIX
from agents_app.mail.message import parse
from agents_app.mail.receiving import RECEIVED_PREFIX
from agents_app.models import Conversation, Feedback, Fiber, Message, ReceivedEmail, Submission
from agents_app.models.fiber import Kind
from agents_app.runtime.conversations.tenants import Tenants, within
from agents_app.wire.text import plain

MAX_MATCHES = 200  # The limit on each intermediate lookup.
MAX_WORDS_IN_NAME = 6
PHRASE_SECONDS = 10
ROWS_AT_ONCE = 20_000  # Read for a phrase, between two looks at the clock.
WRAPPING = "\"'`\u2018\u2019\u201c\u201d<>,;. \t\r\n"
LABEL = re.compile(r"""\A["']?[\w-]+["']?\s*[:=]\s*""")  # As in `Message-ID: ` and `"id": `.
ADDRESS = re.compile(r"<([^<>\s@]+@[^<>\s@]+)>\W*\Z")  # As in `Ada <ada@example.org>`.
NAME_FIELDS = ("first_name", "last_name", "name", "full_name", "display_name")


class Search:
    """What someone typed, as conditions on each kind of row."""

    def __init__(self, term: str, tenants: Tenants) -> None:
        self.tenants = tenants
        typed = plain(term).replace("\u200b", "").strip()
        self.text = typed.strip(WRAPPING)
        self.unlabelled = LABEL.sub("", typed).strip(WRAPPING)
        self.spellings = [typed, self.text, self.unlabelled, self.unlabelled.lower()]
        """The term as typed, and without the label or quotes pasted with it."""
        self.address = (found[1] if (found := ADDRESS.search(typed)) else self.unlabelled).lower()
        self.is_capped = False
        """Whether a lookup had more than `MAX_MATCHES`."""
        self.is_out_of_time = False
        """Whether older messages were left unread."""
        self._deadline = time.monotonic() + PHRASE_SECONDS

    def pks(self, rows: QuerySet[Any], field: str = "pk") -> list[Any]:
        """Confined before they are capped, or other tenants' matches would crowd these out."""
        return self._newest(within(rows, self.tenants), field)

    def _newest(self, rows: QuerySet[Any], field: str) -> list[Any]:
        """Fetched first, since PostgreSQL reads the whole table for an OR that holds a subquery."""
        found = list(rows.order_by("-pk").values_list(field, flat=True)[: MAX_MATCHES + 1])
        self.is_capped |= len(found) > MAX_MATCHES
        return [pk for pk in found[:MAX_MATCHES] if pk is not None]

    @cached_property
    def mail_keys(self) -> list[str]:
        """The keys that a mail with this Message-ID may have: its sender may have left the brackets out."""
        ids = {" ".join(each.split()) for each in self.spellings}
        return [parse(f"Message-ID: {form}\n\n".encode()).key for each in ids for form in (each, f"<{each}>")]

    @cached_property
    def fibers_named(self) -> Q:
        names = self.spellings
        keys = [*names, *(KEY_PREFIX + n for n in names), *(RECEIVED_PREFIX + k for k in self.mail_keys)]
        sent_as = names[-1].partition("@")[0]  # The Message-ID of a mail of ours begins with its fiber's id.
        return Q(fiber_id__in=[*names, sent_as]) | Q(idempotency_key__in=keys) | Q(delivery_id__in=names)

    @cached_property
    def fibers(self) -> list[int]:
        return self.pks(Fiber.objects.filter(self.fibers_named))

    @cached_property
    def turns(self) -> list[int]:
        """By any id. Also the turns that a fiber of that id started, and those whose reply it delivered."""
        ids = ("submission_id", "request_id", "idempotency_key", "delivery_id")
        own = Q(*((f"{field}__in", self.spellings) for field in ids), _connector=Q.OR)
        deliveries = Fiber.objects.filter(pk__in=self.fibers, kind=Kind.DELIVERY)
        senders = self.pks(deliveries, "origin_fiber")
        hooks = Fiber.objects.filter(pk__in=senders, kind=Kind.HOOK)
        answered = self.pks(deliveries, "origin_turn") + self.pks(hooks, "origin_turn")
        started = Q(origin_fiber__in=self.fibers + senders)
        return self.pks(Submission.objects.filter(own | started | Q(pk__in=answered)))

    @cached_property
    def conversations_named(self) -> list[int]:
        """By the whole name, with or without the agent's."""
        agent, _, name = self.text.rpartition("/")
        found = Conversation.objects.filter(name__in=[name, name.lower(), *self.spellings])
        return self.pks(found.filter(agent=agent.lower()) if agent else found)

    @cached_property
    def users(self) -> list[Any]:
        """Each word must be part of the user's name, sign-in name or mail address."""
        model: Any = get_user_model()
        wanted = {model.USERNAME_FIELD, model.get_email_field_name(), *NAME_FIELDS}
        fields = [
            field.name
            for field in model._meta.concrete_fields
            if field.name == model.USERNAME_FIELD or (field.name in wanted and isinstance(field, CharField))
        ]
        words = [self.address] if "@" in self.address else self.text.replace(",", " ").split()
        if not 0 < len(words) <= MAX_WORDS_IN_NAME:
            return []
        users = model._default_manager.all()
        for word in words:
            # SQLite ignores the case of ASCII letters only.
            forms = {word} if word.isascii() else {word, word.lower(), word.title(), word.upper()}
            anywhere = ((f"{field}__icontains", form) for field in fields for form in forms)
            users = users.filter(Q(*anywhere, _connector=Q.OR))
        if self.tenants is not None:
            owners = within(Conversation.objects.all(), self.tenants).values("owner")
            raters = within(Feedback.objects.all(), self.tenants).values("user")
            users = users.filter(Q(pk__in=owners) | Q(pk__in=raters))
        return self._newest(users, "pk")

    @cached_property
    def conversations_owned(self) -> list[int]:
        return self.pks(Conversation.objects.filter(owner__in=self.users))

    @cached_property
    def conversations(self) -> list[int]:
        """By name, by owner, or by the sender of a mail."""
        mails = ReceivedEmail.objects.filter(sender__iexact=self.address)
        mailed = Conversation.objects.filter(pk__in=mails.values("conversation"))
        found = self.conversations_named + self.conversations_owned
        return found + self.pks(mailed) if "@" in self.address else found

    @property
    def in_conversation(self) -> Q:
        return Q(conversation__in=self.conversations)

    def turns_saying(self) -> list[int]:
        wanted = self._phrase_in("messages")
        return self._scan(Submission.objects.all(), wanted, "pk") if wanted else []

    def conversations_saying(self) -> list[int]:
        wanted = self._phrase_in("data")
        return self._scan(Message.objects.all(), Q(role="user") & wanted, "conversation") if wanted else []

    def _scan(self, table: QuerySet[Any], wanted: Q, field: str) -> list[int]:
        """Read a table from its newest row, until there are enough matches or the time is up."""
        found: list[int] = []
        pks = table.order_by("-pk").values_list("pk", flat=True)
        newest = pks.first()
        while newest is not None and len(found) <= MAX_MATCHES:
            rows = table.filter(wanted, pk__gt=newest - ROWS_AT_ONCE, pk__lte=newest)
            found += self.pks(rows, field)
            newest = pks.filter(pk__lte=newest - ROWS_AT_ONCE).first()
            if newest is not None and time.monotonic() > self._deadline:
                self.is_out_of_time = True
                break
        self.is_capped |= len(found) > MAX_MATCHES
        return found[:MAX_MATCHES]

    def _phrase_in(self, field: str) -> Q | None:
        """Reading the text is slow, so it is spared for a known id, conversation or mail address."""
        is_known_address = "@" in self.address and self.conversations
        is_id = self.conversations_named or self.fibers or self.turns or is_known_address
        return None if is_id else phrases.contains(field, self.text)

    def matching_conversations(self) -> Q:
        of_work = [
            *self.pks(Submission.objects.filter(pk__in=self.turns), "conversation"),
            *self.pks(Fiber.objects.filter(pk__in=self.fibers), "conversation"),
        ]
        found = Q(pk__in={*self.conversations, *of_work, *self.conversations_saying()})
        agent, _, name = self.text.rpartition("/")
        if not name or (agent and self.conversations_named):
            return found
        return found | Q(name__icontains=name, **({"agent": agent.lower()} if agent else {}))
