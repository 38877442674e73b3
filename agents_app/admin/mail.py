"""Mail that came in, and mail that goes out."""

from dataclasses import replace
from functools import partial
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.db.models.functions import Left
from django.db.models.lookups import IContains
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin import timeline, waiting
from agents_app.admin.base import Facts, PartAdmin, conversation_fact
from agents_app.admin.display import badge, code, moment, mono, noted, pretty, short
from agents_app.admin.fiber import CANCEL, RESUME, FiberAdmin
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter, StatusFilter
from agents_app.admin.search import Search
from agents_app.admin.stored import as_text, excerpt, string_in
from agents_app.admin.work import FIBER_BULK, MAIL_DELIVERY, outcome_of
from agents_app.exceptions import StorageUnavailable
from agents_app.live.downloads import download_stored
from agents_app.mail.message import parse
from agents_app.mail.receiving import RECEIVED_PREFIX, raw_of
from agents_app.models import Fiber, ReceivedEmail
from agents_app.wire.text import Json

NO_SUBJECT = _("(no subject)")
AUTOMATIC = _("It is a bounce, an automatic reply or bulk mail, so the agent was not told of it.")


class ReceivedEmailAdmin(PartAdmin):
    list_display = ["summary", "conversation_link", "handling", "received"]
    list_filter = ["automatic", AgentFilter, "received_at"]
    search_fields = ["message_id"]
    search_help_text = _("A customer, or a whole Message-ID, sender's address or conversation name.")
    bulky_fields = ("raw",)

    def matching(self, search: Search) -> Q:
        found = Q(key__in=search.mail_keys) | Q(sender__iexact=search.address)
        return found | Q(conversation__in=search.conversations_named + search.conversations_owned)

    def prepare(self, links: Links, rows: list[Any]) -> None:
        super().prepare(links, rows)
        fibers = Fiber.objects.filter(idempotency_key__in=[RECEIVED_PREFIX + row.key for row in rows])
        found = list(fibers.select_related("conversation").defer("conversation__state", *FIBER_BULK))
        waiting.explain(links, Fiber, found)
        handlers = {(fiber.conversation_id, fiber.idempotency_key): fiber for fiber in found}
        for row in rows:
            row.fiber = handlers.get((row.conversation_id, RECEIVED_PREFIX + row.key))

    @admin.display(description=_("email"))
    def summary(self, mail: ReceivedEmail) -> str:
        return noted(short(mail.subject) or NO_SUBJECT, short(mail.sender))

    @admin.display(description=_("status"))
    def handling(self, mail: Any) -> str | None:
        if mail.fiber:
            return outcome_of(mail.fiber)
        return badge("skipped", gettext("automatic")) if mail.automatic else None

    @admin.display(description=_("received"))
    def received(self, mail: ReceivedEmail) -> str | None:
        return moment(mail.received_at)

    def describe(self, links: Links, row: Any) -> Json:
        self.prepare(links, [row])
        fiber = row.fiber
        try:
            email = parse(raw_of(row.conversation.address, row))
            text, names = email.text, [each.filename or each.content_type for each in email.attachments]
        except (FileNotFoundError, StorageUnavailable):
            text, names = gettext("The email cannot be read from the storage."), []
        original = format_html('<a href="{}">{}</a>', links.url(self.model, "raw", row.pk), _("Download"))
        return {
            "title": short(row.subject) or NO_SUBJECT,
            "why": row.automatic and AUTOMATIC,
            "timeline": fiber and [timeline.work(links, fiber), *timeline.consequences(links, fiber)],
            "sections": [(_("Text"), code(text))],
            "facts": [
                conversation_fact(links, row),
                (_("From"), row.sender),
                (_("To"), row.recipient),
                (_("Received"), self.received(row)),
                (_("Duplicates"), fiber and fiber.duplicates),
                (_("Attachments"), pretty(", ".join(names))),
                (_("Message-ID"), mono(row.message_id)),
                (_("Original"), original),
            ],
        }

    def own_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.raw_view)
        return [path("<int:pk>/raw/", view, name="agents_app_receivedemail_raw")]

    def raw_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        mail = self.get_object(request, str(pk))
        if not self.has_view_permission(request, mail):
            raise PermissionDenied
        if mail is None:
            raise Http404
        return download_stored(partial(raw_of, mail.conversation.address, mail), f"{pk}.eml")


class OutgoingEmailAdmin(FiberAdmin):
    list_display = ["summary", "conversation_link", "outcome", "created"]
    list_filter = [StatusFilter, AgentFilter, "finished_at"]
    search_help_text = _("A customer, or a whole Message-ID, address, idempotency key or conversation name.")
    row_actions = (
        replace(RESUME, label=_("Retry"), done=_("Retried"), unchanged=_("Had not failed")),
        CANCEL,
    )

    def get_queryset(self, request: HttpRequest) -> Any:
        rows = super().get_queryset(request).filter(**MAIL_DELIVERY)
        return rows.annotate(opening=Left(as_text("payload"), 300), addressed=excerpt("payload", "to"))

    def matching(self, search: Search) -> Q:
        if "@" not in search.address:
            return super().matching(search)
        # Addresses and headers follow the body. No index can answer this.
        envelope = excerpt("payload", "to", length=2000)
        return super().matching(search) | Q(IContains(envelope, search.address))

    def summarize(self, row: Any) -> str:
        return string_in((row.opening or "").removeprefix("{"), "subject") or str(NO_SUBJECT)

    @admin.display(description=_("email"))
    def summary(self, fiber: Any) -> str:
        return noted(self.summarize(fiber), string_in(fiber.addressed, "to"))

    def contents(self, fiber: Any) -> Json:
        if not isinstance(mail := fiber.payload, dict):
            return super().contents(fiber)
        lists = {"to": _("To"), "cc": _("Cc"), "bcc": _("Bcc"), "reply_to": _("Reply to")}
        headers = {name.lower(): value for name, value in mail["headers"].items()}
        names = (each.get("filename") or gettext("unnamed") for each in mail["attachments"])
        facts: Facts = [
            (_("From"), pretty(mail["from_email"])),
            *((label, pretty(", ".join(mail[name]))) for name, label in lists.items()),
            (_("Attachments"), pretty(", ".join(names))),
            (_("Message-ID"), mono(pretty(headers["message-id"]))),
        ]
        return {
            "title": short(mail["subject"]) or NO_SUBJECT,
            "sections": [(_("Text"), code(mail["body"]))],
            "facts": facts,
        }
