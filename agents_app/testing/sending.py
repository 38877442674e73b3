from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.utils import translation

from agents_app import access
from agents_app.agent import Agent
from agents_app.async_variants import async_variant, blocking
from agents_app.conf import conf
from agents_app.inbound import sending
from agents_app.models import Submission
from agents_app.runtime.process import db
from agents_app.wire.messages import Messages, as_messages, new_id
from agents_app.wire.requests import ChatRequest
from agents_app.wire.text import Json


@blocking
def send_as(user: Any, agent: Agent, messages: Messages, *, body: Json | None = None) -> Submission | None:
    """Send as a browser would, through `authorize` and the limits. None if the send was dropped."""
    request = {**(body or {}), "messages": as_messages(messages)}
    language = translation.get_language() or ""
    chat = ChatRequest.parse(new_id(), request, max_bytes=conf().MAX_MESSAGE_BYTES, language=language)
    permit = access.require_to_write(agent, user or AnonymousUser(), "send")
    with db.atomic():
        return sending.accept(permit, chat, run_here=False).submission


asend_as = async_variant(send_as)
