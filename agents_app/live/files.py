"""The route that serves a message's large or stored files."""

from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse

from agents_app import access
from agents_app.inbound.guard import client_route, json_response
from agents_app.live.downloads import download, download_stored
from agents_app.models import Conversation
from agents_app.runtime.conversations import client_history
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.files import reading
from agents_app.wire.text import dumps


@client_route("GET")
def serve(request: HttpRequest, agent: AgentLike, user: Any, path: str = "") -> HttpResponse:
    if key := request.GET.get("key"):
        user = access.user_of_token(agent._address, key, is_key_to_files=True)
    # Look it up first. If it were created after the check, that would have approved only an unused name.
    conversation = Conversation.objects.at(agent._address).first()
    access.require(agent, user, "read")
    message_id = request.GET.get("message", "")
    if conversation and "file" in request.GET:
        if part := client_history.large_files(conversation, message_id).get(request.GET["file"]):
            name = str(part.get("filename") or "file")[:200]
            return download_stored(
                partial(reading.read, agent._address, part["url"]), name, part.get("mediaType", "")
            )
    elif conversation and (message := client_history.find(conversation, message_id)):
        return download(dumps(message).encode(), "whole-message.json")
    return json_response({"error": "There is no such file."}, 404)
