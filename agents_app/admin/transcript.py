"""Messages, as the chat templates want them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.contrib.auth import get_user_model
from django.utils.safestring import mark_safe
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agents_app.admin.display import badge, code, pretty
from agents_app.live import markdown
from agents_app.live.downloads import PICTURES
from agents_app.models import Conversation, Submission
from agents_app.runtime.tools.pending_calls import EXPIRED
from agents_app.wire.files import is_own
from agents_app.wire.messages import is_internal, is_tool, tool_name
from agents_app.wire.reply import Reply
from agents_app.wire.staff import author_of
from agents_app.wire.text import Json, plain

_UNNAMED_STAFF = ({"staff": True}, {"staff": True, "internal": True})  # The metadata that version 0.1 gave.

_ROLES = {"user": _("User"), "assistant": _("Assistant"), "system": _("System")}
_CALL_STATES = {
    "input-streaming": _("being written"),
    "input-available": _("awaiting its result"),
    "approval-requested": _("awaiting approval"),
    "approval-responded": _("answered"),
    "output-available": _("done"),
    "output-error": _("failed"),
    "output-denied": _("denied"),
}


@dataclass(frozen=True)
class Bubble:
    message: Json
    file_url: Callable[[int], str] | None = None
    """From a part's index to the address of its file, for a message that is in the history."""
    typed: bool = False
    sent: str | None = None
    turn: str = ""
    """A link to the turn that wrote it."""
    expired: Collection[str] = ()
    """The ids of the calls that expired. A message shows them as denied."""
    usernames: Mapping[str, str] = field(default_factory=dict)
    """By id, for the members of staff who have no full name."""

    @property
    def role(self) -> str:
        return str(self.message["role"])

    @property
    def speaker(self) -> str:
        if author := author_of(self.message):
            name = plain(str(author["name"] or self.usernames.get(str(author["id"]), "")))
            return gettext("%(name)s (staff)") % {"name": name} if name else gettext("Staff")
        if self.message.get("metadata") in _UNNAMED_STAFF and not self.typed:
            return gettext("Staff")
        return (
            gettext("Automatic message") if self.role == "user" and not self.typed else str(_ROLES[self.role])
        )

    @property
    def internal(self) -> bool:
        return is_internal(self.message)

    @property
    def parts(self) -> list[Json]:
        return [shown for i, part in enumerate(self.message["parts"]) if (shown := self._part(i, part))]

    def _part(self, index: int, part: Json) -> Json | None:
        kind = part["type"]
        if kind == "text" and self.role == "assistant" and part["text"].strip():
            return {"kind": "markdown", "html": mark_safe(markdown.render(plain(part["text"])))}
        if kind in ("text", "reasoning"):
            return {"kind": kind, "text": plain(part["text"])} if part["text"].strip() else None
        if kind == "file":
            return {
                "kind": kind,
                "name": pretty(part.get("filename") or part["mediaType"]),
                "url": self.file_url(index) if self.file_url and is_own(part["url"]) else None,
                "is_picture": part["mediaType"] in PICTURES,
            }
        if kind == "source-url" and str(part.get("url")).startswith(("https://", "http://")):
            return {
                "kind": "source",
                "name": pretty(part.get("title") or part["url"]),
                "url": plain(part["url"]),
            }
        if is_tool(part):
            return _call(part, self.expired)
        return None if kind == "step-start" else {"kind": "other", "name": plain(kind), "text": pretty(part)}


def bubbles_of(stored: Any, **fields: Any) -> list[Bubble]:
    """For a message, a list of them or, if the row is corrupt, its text."""
    if isinstance(stored, str):
        stored = {"role": "system", "parts": [{"type": "text", "text": stored}]}
    return [
        Bubble(message, **fields) for message in (stored if isinstance(stored, list) else [stored]) if message
    ]


def usernames_for(stored: list[Any]) -> dict[str, str]:
    """A message holds no username, since customers read it."""
    authors = (author_of(message) for message in stored if isinstance(message, dict))
    ids = {author["id"] for author in authors if author and not author["name"]}
    return {str(user.pk): user.get_username() for user in get_user_model()._base_manager.filter(pk__in=ids)}


def reply_so_far(turn: Submission) -> Json | None:
    """While a turn runs, its reply is only in the chunk log."""
    if not (turn.is_open and turn.has_begun):
        return turn.reply or None
    reply = Reply(turn.reply_id, turn.base).replay(turn.chunk_bodies())
    return reply.message if reply.has_output else None


def expired_calls(conversation: Conversation, message_ids: list[str]) -> list[str]:
    calls = conversation.tool_calls.filter(message_id__in=message_ids, error=EXPIRED)
    return list(calls.values_list("call_id", flat=True))


def _call(part: Json, expired: Collection[str]) -> Json:
    state = _CALL_STATES.get(part["state"], plain(part["state"]))
    fields = {"input": _("Arguments"), "output": _("Result"), "errorText": _("Error")}
    return {
        "kind": "tool",
        "name": plain(tool_name(part)),
        "badge": badge(part["state"], _("expired") if part.get("toolCallId") in expired else state),
        "values": [(label, code(pretty(part[key]))) for key, label in fields.items() if key in part],
    }
