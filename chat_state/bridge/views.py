"""The route that platforms call."""

import asyncio
import logging
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt

from agents_app.exceptions import InvalidInput, UnknownAgent
from agents_app.models import Conversation
from agents_app.models.conversation import Address
from agents_app.runtime.definitions.agents import agent_at
from agents_app.runtime.process import db, event_loop, outages
from agents_app.telemetry import propagation
from chat_state.bridge import intake
from chat_state.bridge.agent import MessengerAgent

logger = logging.getLogger(__name__)

DEFAULT_BOT = "default"
TEXT = "text/plain; charset=utf-8"  # Some platforms have their challenge echoed.


@db.non_atomic_requests
@login_not_required
@csrf_exempt
async def webhook(request: HttpRequest, agent: str, adapter: str, name: str = DEFAULT_BOT) -> HttpResponse:
    try:
        request.body.decode()
    except UnicodeDecodeError:
        return HttpResponse("The body is not UTF-8.", status=400, content_type=TEXT)
    address = Address(agent, name)
    request.url = request.build_absolute_uri()  # type: ignore[attr-defined]
    try:
        receiving = propagation.carrying(_receive(address, adapter, request))
        answer = await asyncio.wrap_future(event_loop.submit(receiving))
    except Http404:
        raise
    except Exception:
        logger.exception("A %s webhook for %s failed, and was not acknowledged.", adapter, address)
        headers = {"Retry-After": outages.RETRY_AFTER_SECONDS}
        return HttpResponse("Try again later.", status=503, content_type=TEXT, headers=headers)
    if answer is None:
        raise Http404("The bot has no such adapter.")
    response = HttpResponse(answer.get("body") or "", status=answer.get("status", 200), content_type=TEXT)
    for header, value in (answer.get("headers") or {}).items():
        response[header] = value
    return response


async def _receive(address: Address, adapter: str, request: HttpRequest) -> Any:
    with outages.waiting_for(outages.REQUEST_SECONDS):
        return await intake.receive(await _bot_at(address), adapter, request)


async def _bot_at(address: Address) -> MessengerAgent:
    """A bot starts before any signature is checked, so only existing names and the default are allowed."""
    try:
        bot = agent_at(address)
    except (UnknownAgent, InvalidInput):
        bot = None
    created = Conversation.objects.at(address).filter(parent=None)
    if isinstance(bot, MessengerAgent) and (bot.name == DEFAULT_BOT or await db.read(created.exists)):
        return bot
    raise Http404("There is no such bot.")
