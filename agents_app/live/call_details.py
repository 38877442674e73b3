"""What the widget says of a tool call that its part in the message does not, such as who approved it."""

from typing import Any

from django.db.models import Q
from django.utils.translation import gettext

from agents_app.models import ToolCall
from agents_app.models.message import BATCH
from agents_app.models.tool_call import CallStatus
from agents_app.runtime.conversations.client_history import Entry
from agents_app.runtime.tools.pending_calls import NOT_RUN
from agents_app.wire.text import Json

_SIGNS = ('"approval"', '"input-available"', '"output-denied"')  # In the JSON of a call that had to wait.


def with_details(conversation_pk: int, entries: list[Entry]) -> list[Entry]:
    """Makes no query unless one of the messages has a call that waits, or has waited, for an answer."""
    ids = [entry.message_id for entry in entries if any(sign in entry.json for sign in _SIGNS)]
    if not ids:
        return entries
    rows = ToolCall.objects.filter(conversation=conversation_pk, message_id__in=ids[-BATCH:])
    rows = rows.filter(Q(needs_approval=True) | Q(status__in=[CallStatus.NEEDS_RESULT, CallStatus.DENIED]))
    rows = rows.select_related("answered_by").defer("arguments", "output", "provider_metadata", "traceback")
    details = {call.call_id: _details(call) for call in rows}
    return [entry._replace(calls=details) for entry in entries]


def _details(call: ToolCall) -> Json:
    details: Json = {"answerer": call.answered_by and _names(call.answered_by)}
    if call.status == CallStatus.NEEDS_RESULT:
        users = ToolCall.objects.filter(pk=call.pk).values_list("submission__user", "conversation__owner")
        details.update(state="needs-result", user=next((pk for pk in users.get() if pk is not None), None))
    elif call.status == CallStatus.DENIED and call.error:
        details["state"] = "expired"
    elif call.error == NOT_RUN:
        details["state"] = "not-run"
    return details


def shown_to(viewer: Any, details: Json) -> Json:
    shown = {"state": details.get("state")}
    if details.get("user") not in (None, getattr(viewer, "pk", None)):
        shown["state"] = "needs-other-user"  # A page that only looks on must not answer for the sender's.
    if answerer := details["answerer"]:
        shown["answeredBy"] = _name_for(viewer, answerer)
    return shown


def already_answered(call: ToolCall, approved: bool, user: Any) -> str | None:
    """What to tell someone whose answer came too late, unless it only repeated their own."""
    if call.status == CallStatus.DENIED and call.error:
        return gettext("This request has expired.")
    if call.approved is None:
        return gettext("This request has been withdrawn.")
    if (call.approved, call.answered_by_id) == (approved, user.pk):
        return None
    if call.answered_by is None:
        return gettext("It was already approved.") if call.approved else gettext("It was already denied.")
    name = _name_for(user, _names(call.answered_by))
    if call.approved:
        return gettext("It was already approved by %(name)s.") % {"name": name}
    return gettext("It was already denied by %(name)s.") % {"name": name}


def _names(user: Any) -> Json:
    """Read here, off the event loop, since a site's user model may need a query for them."""
    return {
        "pk": user.pk,
        "full_name": getattr(user, "get_full_name", str)(),
        "username": user.get_username(),
        "is_staff": getattr(user, "is_staff", False),
    }


def _name_for(viewer: Any, names: Json) -> str:
    """A username is half of a login, and often a mail address, so only staff are shown one."""
    if names["pk"] == getattr(viewer, "pk", None):
        return gettext("you")
    if getattr(viewer, "is_staff", False):
        return str(names["full_name"] or names["username"])
    # Some user models give the username for a full name.
    full_name = "" if names["full_name"] == names["username"] else names["full_name"]
    return str(full_name or (gettext("staff") if names["is_staff"] else gettext("another user")))
