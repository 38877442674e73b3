"""Row actions. Each is both a changelist action and a button, needs one permission, and is logged."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.utils import model_ngettext
from django.contrib.auth import get_permission_codename
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.html import format_html_join
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext

from agents_app.admin.links import Links
from agents_app.conf import conf
from agents_app.exceptions import AgentsError
from agents_app.models import Conversation
from agents_app.runtime.definitions.agents import AgentLike, agent_at
from agents_app.runtime.process import db

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

MAX_AT_ONCE = 1000
ROWS_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class RowAction:
    name: str
    label: "StrOrPromise"
    perform: Callable[[Any, Any], bool]
    """Takes the row and the user, and returns whether it changed anything."""
    offered: Callable[[Any, Any], bool]
    """Whether that row shows that user the button."""
    done: "StrOrPromise"
    """Such as "Cancelled", for the log and the message."""
    unchanged: "StrOrPromise"
    """The message for a row that the action does not apply to."""
    warning: "StrOrPromise" = ""
    """For an action that cannot be undone, what staff are told as they confirm it, for one row or many."""
    order: str = "pk"


def agent_of(row: Any) -> AgentLike:
    return agent_at(row.conversation.address)


class ActionsAdmin(ModelAdmin):
    row_actions: tuple[RowAction, ...] = ()

    def may_control(self, request: HttpRequest) -> bool:
        """The change permission. `has_change_permission` stays false, since it would open a form."""
        return request.user.has_perm(f"{self.opts.app_label}.{get_permission_codename('change', self.opts)}")

    def get_actions(self, request: HttpRequest, *args: Any, **kwargs: Any) -> dict[str, Any]:
        row_actions = self.row_actions if self.may_control(request) else ()
        own = {
            action.name: (partial(ActionsAdmin._act_on_all, action=action), action.name, action.label)
            for action in row_actions
        }
        return {**own, **super().get_actions(request, *args, **kwargs)}

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.action_view)
        name = f"{self.opts.app_label}_{self.opts.model_name}_do"
        return [path("<int:pk>/do/<name>/", view, name=name), *super().get_urls()]

    def buttons(self, request: HttpRequest, row: Model) -> SafeString:
        """The row's buttons. They submit the page's `agents-actions` form, so they work inside any other."""
        url = partial(Links(self.admin_site, request).url, self.model, "do", row.pk)
        row_actions = self.row_actions if self.may_control(request) else ()
        return format_html_join(
            " ",
            '<button class="agents-button" form="agents-actions" formaction="{}" value="{}" '
            'data-warning="{}">{}</button>',
            (
                (url(a.name), a.name, a.warning and f"{self._question(a, 1)} {a.warning}", a.label)
                for a in row_actions
                if a.offered(row, request.user)
            ),
        )

    def action_view(self, request: HttpRequest, pk: int, name: str) -> HttpResponse:
        if not self.may_control(request):
            raise PermissionDenied
        if (action := next((action for action in self.row_actions if action.name == name), None)) is None:
            raise Http404
        if request.method != "POST":  # The sign-in page leads here, if the session had expired at the click.
            self.message_user(
                request, gettext("Nothing was changed. Press the button again."), messages.WARNING
            )
            return HttpResponseRedirect(Links(self.admin_site, request).url(self.model, "change", pk))
        rows = self.get_queryset(request).filter(pk=pk)
        if not self._act(request, rows, action):
            self.message_user(request, gettext("It no longer exists."), messages.WARNING)
        back = request.POST.get("next", "")
        if not (url_has_allowed_host_and_scheme(back, allowed_hosts=None) and rows.exists()):
            back = Links(self.admin_site, request).url(self.model, "changelist")
        return HttpResponseRedirect(back)

    def _act_on_all(
        self, request: HttpRequest, rows: QuerySet[Any], action: RowAction
    ) -> HttpResponse | None:
        if confirmed := request.POST.get("confirmed"):  # Not the rows that have joined the list since.
            rows = rows.filter(pk__in=[pk for pk in confirmed.split(",")[:MAX_AT_ONCE] if pk.isdecimal()])
        chosen = list(rows.order_by(action.order)[: MAX_AT_ONCE + 1])
        if len(chosen) > MAX_AT_ONCE:
            text = gettext("Nothing was changed. Select at most %d at a time.") % MAX_AT_ONCE
            self.message_user(request, text, messages.ERROR)
        elif action.warning and chosen and not confirmed:
            return self._ask_to_confirm(request, chosen, action)
        elif not self._act(request, chosen, action):
            self.message_user(request, gettext("None of them is in this list any more."), messages.WARNING)
        return None

    def _ask_to_confirm(self, request: HttpRequest, rows: list[Any], action: RowAction) -> HttpResponse:
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "original": rows[0],
            "media": self.media,
            "title": self._question(action, len(rows)),
            "action": action,
            "shown": [f"{row.conversation}: {self.summarize(row)}" for row in rows[:ROWS_NAMED]],
            "more": len(rows[ROWS_NAMED:]),
            "pks": ",".join(str(row.pk) for row in rows),
            "first": rows[0].pk,
        }
        request.current_app = self.admin_site.name
        return TemplateResponse(request, "admin/agents_app/confirm.html", context)

    def _question(self, action: RowAction, count: int) -> str:
        return f"{action.label}: {count} {model_ngettext(self.opts, count)}?"

    def summarize(self, row: Any) -> str:
        """A few words by which staff can tell a row of the list."""
        return str(row)

    def log_change(self, request: HttpRequest, obj: Model, message: Any) -> Any:
        """Only a conversation is logged by name. Erasure could not find the entries of a pruned row.

        Nor is a conversation, where staff are confined: "Recent actions" is the same for every tenant.
        """
        entry = super().log_change(request, obj, message)
        if conf().ADMIN_TENANTS or not isinstance(obj, Conversation):
            entry.object_repr = f"{capfirst(self.opts.verbose_name)} {obj.pk}"
            entry.save(update_fields=["object_repr"])
        return entry

    def _act(self, request: HttpRequest, rows: Iterable[Any], action: RowAction) -> bool:
        """Each row has a transaction of its own. Returns whether there were any."""

        def step(row: Any) -> bool:
            if changed := action.perform(row, request.user):
                self.log_change(request, row, f"{action.done}.")
            return changed

        outcomes: Counter[tuple[object, int]] = Counter()
        for row in rows:
            try:
                changed = db.retry_on_lock_timeout(step, row)
                outcomes[
                    (action.done, messages.SUCCESS) if changed else (action.unchanged, messages.WARNING)
                ] += 1
            except (AgentsError, PermissionDenied, Conversation.DoesNotExist) as error:
                outcomes[f"{error} {gettext('Not changed')}", messages.ERROR] += 1
        for (what, level), count in outcomes.items():
            self.message_user(request, f"{what}: {count} {model_ngettext(self.opts, count)}.", level)
        return bool(outcomes)
