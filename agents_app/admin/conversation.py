from functools import partial
from hashlib import sha256
from typing import Any, ClassVar, cast

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path
from django.utils.text import capfirst, normalize_newlines
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app import models
from agents_app.admin import chat, handover
from agents_app.admin.actions import RowAction
from agents_app.admin.base import RecordAdmin
from agents_app.admin.display import code, moment, pretty
from agents_app.admin.links import Links
from agents_app.admin.lists import AgentFilter
from agents_app.admin.search import Search
from agents_app.admin.stored import readable
from agents_app.agent import Agent
from agents_app.exceptions import AgentsError, Conflict, InvalidInput
from agents_app.live.downloads import download_stored
from agents_app.models import Conversation, Message
from agents_app.runtime.conversations import staff
from agents_app.runtime.conversations.history import summary_of
from agents_app.runtime.definitions.agents import agent_at
from agents_app.runtime.files import reading
from agents_app.runtime.process import db
from agents_app.wire.messages import new_id, user_message
from agents_app.wire.staff import marked
from agents_app.wire.text import Json, dumps

PARTS = (models.Submission, models.Fiber, models.Schedule, models.ReceivedEmail)


class MessageForm(forms.Form):
    text = forms.CharField(label=_("Message"), widget=forms.Textarea({"rows": 2, "dir": "auto"}))
    # Makes a form that is posted twice count once.
    token = forms.RegexField(r"\A[0-9a-f]{32}\Z", widget=forms.HiddenInput, initial=new_id)


class ConversationAdmin(RecordAdmin):
    list_display = ["name", "title", "agent", "owner", "changed"]
    list_filter: ClassVar[Any] = [AgentFilter, "updated_at"]
    ordering = ["-updated_at"]
    search_fields = ["name"]
    search_help_text = _("A customer's name or address, a phrase that they wrote, a conversation or an id.")
    bulky_fields = ("state", "summary")
    change_form_template = "admin/agents_app/conversation.html"
    tenant_field = "tenant"
    row_actions: tuple[RowAction, ...] = (handover.HAND_OVER, handover.HAND_BACK)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Conversation]:
        return super().get_queryset(request).select_related("owner")

    def matching(self, search: Search) -> Q:
        return search.matching_conversations() | Q(tenant__in=[each for each in search.spellings if each])

    @admin.display(description=_("last change"))
    def changed(self, conversation: Conversation) -> str | None:
        return moment(conversation.updated_at)

    def chat(self, links: Links, row: Conversation) -> Json:
        """A page of the messages, and the box to write in."""
        before = links.request.GET.get("before", "")
        before_pk = int(before) if before.isdecimal() and len(before) < 19 else None
        history = chat.history(links, row, before_pk)
        if not before_pk:
            history["entries"] = chat.with_outstanding(links, row, history["entries"])
        return {
            **history,
            "is_newest": not before_pk,
            "form": self.may_control(links.request) and MessageForm(),
        }

    def describe(self, links: Links, row: Conversation) -> Json:
        request, kind = links.request, row.subject_type
        [stored] = readable(Conversation.objects.filter(pk=row.pk), "state")
        parent = row.parent_id and links.visible(Conversation.objects.filter(pk=row.parent_id)).first()
        lists = [*PARTS, models.OutgoingEmail, models.Usage, models.Feedback]
        related = [
            (m._meta.verbose_name_plural, links.list_url(m, conversation__id__exact=row.pk)) for m in lists
        ]
        return {
            **self.chat(links, row),
            "title": str(row),
            "why": row.is_handed_over
            and links.to(models.Handover, row.pk, gettext("It is handed over to a person.")),
            "background": chat.background(links, row),
            "related": [(label, url) for label, url in related if url],
            "history_url": links.url(Conversation, "history", row.pk),
            "delete_url": self.has_delete_permission(request, row)
            and links.url(Conversation, "delete", row.pk),
            "facts": [
                (_("Tenant"), row.tenant),
                (_("Owner"), row.owner),
                (_("Subject"), kind and f"{capfirst(kind.name)} {row.subject_id}"),
                (_("Parent"), parent and links.to(Conversation, row.parent_id, parent)),
                (_("Created"), moment(row.created_at)),
                (_("State"), code(stored.state["value"] if isinstance(stored.state, dict) else stored.state)),
                (_("Summary for the model"), code((summary_of(row) or {}).get("text"))),
            ],
        }

    def post(self, request: HttpRequest, row: Conversation) -> HttpResponse:
        if not self.may_control(request):
            raise PermissionDenied
        form = MessageForm(request.POST)
        if form.is_valid():
            try:
                db.retry_on_lock_timeout(self._send_message, request, row, **form.cleaned_data)
                return HttpResponseRedirect(request.path)
            except AgentsError as error:
                form.add_error("text", str(error))
        return self.render(request, row, form=form)

    def intent(self, request: HttpRequest) -> str:
        """Which button was pressed: "inject", "reply" to the customer, or "send" to the agent."""
        return next((name for name in ("inject", "reply") if name in request.POST), "send")

    def _send_message(self, request: HttpRequest, row: Conversation, text: str, token: str) -> None:
        """Send the message as server code does, so the agent's `authorize` is not called."""
        agent, intent = cast(Agent, agent_at(row.address)), self.intent(request)
        message = user_message(normalize_newlines(text), internal=intent == "inject")
        # The key includes the text, because the Back button restores an old token with a new message.
        key = sha256(dumps([token, message["parts"], intent == "inject"]).encode()).hexdigest()[:32]
        message = marked({**message, "id": key}, staff.as_author(request.user))
        if intent == "reply":
            if handover.reply(row, request.user, text, key):
                self.log_change(request, row, gettext("Replied to the customer."))
        elif intent == "send":
            if row.is_handed_over:
                raise Conflict(gettext("It has been handed over. Send again to reply to the customer."))
            sender = {"sent_by": str(request.user.get_username())}
            if agent.submit_messages(message, submission_id=key, metadata=sender).accepted:
                self.log_change(request, row, gettext("Sent a message."))
        elif not row.messages.filter(message_id=key).exists():
            agent.persist_messages(message)
            self.log_change(request, row, gettext("Added context."))

    def own_urls(self) -> list[URLPattern]:
        route = "<int:pk>/files/<int:message_pk>/<int:index>/"
        name = f"agents_app_{self.opts.model_name}_file"
        return [path(route, self.admin_site.admin_view(self.file_view), name=name)]

    def file_view(self, request: HttpRequest, pk: int, message_pk: int, index: int) -> HttpResponse:
        conversation = self.get_object(request, str(pk))
        if not self.has_view_permission(request, conversation):
            raise PermissionDenied
        message = get_object_or_404(Message, conversation=conversation, pk=message_pk)
        try:
            part = message.data["parts"][index]
            read = partial(reading.read, message.conversation.address, str(part["url"]))
            return download_stored(read, pretty(part.get("filename") or "file"), part["mediaType"])
        except (LookupError, InvalidInput):
            raise Http404 from None

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Adds counts of the related rows, which Django does not collect."""
        listed, counts, lacking, protected = super().get_deleted_objects(objs, request)
        for model in (Message, *PARTS):
            if count := model._default_manager.filter(conversation__in=objs).count():
                counts[str(model._meta.verbose_name_plural)] = count
        return listed, counts, lacking, protected
