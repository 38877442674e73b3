"""One WebSocket. The client's frames and the feed's events go through one queue, so they cannot race."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from channels.consumer import get_handler_name
from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import PermissionDenied
from django.utils import translation

from agents_app import access
from agents_app.conf import conf
from agents_app.exceptions import InvalidInput, UnknownAgent
from agents_app.inbound.file_addresses import addressed
from agents_app.inbound.language import language_of
from agents_app.live import compat, frames, hub, widget
from agents_app.live.actions import Actions, Followup
from agents_app.live.backpressure import SocketSender
from agents_app.live.feed import Feed, FeedEvent, FeedFailed, NewChunks, RequestedUpdate
from agents_app.live.frame_builder import FrameBuilder, Frames
from agents_app.live.identity import Identity
from agents_app.live.reading import Update
from agents_app.models import Conversation
from agents_app.models.conversation import Address
from agents_app.runtime.definitions.agents import agent_at
from agents_app.runtime.definitions.visitors import Visitor
from agents_app.runtime.execution import bus
from agents_app.runtime.process import db, event_loop

logger = logging.getLogger(__name__)

# The client stops retrying after a code from 4000 up. Daphne allows none below 3000.
RECONNECT = 3000
BAD_ADDRESS = 4400
FORBIDDEN = 4403

MAX_BACKLOG = 10_000
MAX_BACKLOG_BYTES = 64 * 2**20
FRAMES_PER_YIELD = 200
MAX_BYTES_AT_ONCE = 4096

Item = FeedEvent | str | bytes | None
"""A feed event, a frame from the client, or None once the client has disconnected."""


class _Wake:
    """Ends a wait for the next item."""


class _Backlog:
    """Counts what waits to be handled."""

    def __init__(self) -> None:
        self._count = self._bytes = 0

    def admit(self, size: int) -> bool:
        if has_room := self._count < MAX_BACKLOG and self._bytes <= MAX_BACKLOG_BYTES:
            self._count, self._bytes = self._count + 1, self._bytes + size
        return has_room

    def release(self, size: int) -> None:
        self._count, self._bytes = self._count - 1, self._bytes - size


class AgentConsumer(AsyncWebsocketConsumer):
    """It joins no channel layer. The hub listens to that once, for all sockets."""

    _task: asyncio.Task[None] | None = None
    _disconnected = False
    _can_send = True
    _is_idle = False

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """As Channels does, but with no task and no hop to a thread for each message."""
        self._sender = SocketSender(send)
        self.scope, self.base_send = scope, self._sender.send
        try:
            with suppress(StopConsumer):
                while True:
                    message = await receive()
                    await getattr(self, get_handler_name(message))(message)
        finally:
            if self._task and not self._disconnected:
                self._task.cancel()

    async def connect(self) -> None:
        kwargs = self.scope["url_route"]["kwargs"]
        self.address = Address(kwargs["agent"], kwargs["name"])
        self.identity = Identity.of_socket(self.scope, self.address)
        if self.identity.may_be_forged():
            logger.warning(
                "A socket was refused: its origin is neither this site nor in CSRF_TRUSTED_ORIGINS."
            )
            await self.close()
            return
        await self.accept()
        self._inbox: asyncio.Queue[Item | _Wake] = asyncio.Queue()
        self._events, self._frames = _Backlog(), _Backlog()  # Apart, so that events crowd no message out.
        self._pending_updates = 0
        self._must_authorize = False
        self._expiry: asyncio.TimerHandle | None = None
        self.conversation_pk: int | None = None
        self._task = event_loop.spawn(self._live())
        self._task.add_done_callback(lambda _: self._expiry.cancel() if self._expiry else None)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self._task:
            frame = text_data or bytes_data or ""
            self._enqueue(frame, self._frames, len(frame))

    async def disconnect(self, code: int) -> None:
        """Frames that were received earlier are still handled: people send a message and close the tab."""
        self._disconnected, self._can_send = True, False
        self._sender.stopProducing()  # Autobahn does not tell a send that is waiting.
        if self._task:
            self._inbox.put_nowait(None)

    async def close(self, code: int | bool | None = None, reason: str | None = None) -> None:
        if self._can_send:
            self._can_send = False
            await self._send_close(code, reason)

    def receive_event(self, event: FeedEvent) -> None:
        if not (isinstance(event, NewChunks) and self._send_at_once(event)):
            self._enqueue(event, self._events, _size(event))

    def needs_snapshots(self, request_id: str) -> bool:
        return self.builder.needs_snapshots(request_id)

    def request_update(self, feed: Feed, followup: Followup | None) -> None:
        self._pending_updates += 1
        feed.request_update(self, followup)

    async def send_frames(self, frames_to_send: Frames | list[str]) -> None:
        for count, frame in enumerate(frames_to_send, 1):
            if self._can_send:
                try:
                    await self.send(text_data=frame)
                except Exception as error:
                    self._send_failed(error)
            if count % FRAMES_PER_YIELD == 0:
                await asyncio.sleep(0)

    def _send_failed(self, error: Exception) -> None:
        if not compat.means_client_is_gone(error):
            logger.error("A socket on %s failed.", self.address, exc_info=error)
        self._stop_sending()

    def _stop_sending(self) -> None:
        """Tells the client to reconnect, but lets the task handle the frames that the server has received."""

        async def close() -> None:
            self._inbox.put_nowait(None)  # First, since closing may wait for the client too.
            await self._send_close(RECONNECT)

        if self._can_send:
            self._can_send = False
            event_loop.spawn(close())

    async def _send_close(self, code: int | bool | None, reason: str | None = None) -> None:
        with suppress(OSError):  # The client has gone.
            await super().close(code, reason)

    def _send_at_once(self, event: NewChunks) -> bool:
        """Waking the socket's task costs more than sending a few tokens."""
        if not (self._can_send and self._is_idle and self._inbox.empty()) or event.size > MAX_BYTES_AT_ONCE:
            return False
        try:
            return self._sender.send_at_once(self.builder.new_chunks(event.chunks))
        except Exception as error:  # The caller is storing the chunks of many turns.
            self._send_failed(error)
            return True

    def _enqueue(self, item: Item, backlog: _Backlog, size: int) -> None:
        if self._task and not self._task.done():
            if backlog.admit(size):
                self._inbox.put_nowait(item)
            else:
                self._stop_sending()

    async def _live(self) -> None:
        self.language = language_of(self.identity.request)
        if self.language:
            translation.activate(self.language)  # For this task alone, which has its own context.
        try:
            self.agent = agent_at(self.address)
            await self.authorize()
        except (UnknownAgent, InvalidInput, PermissionDenied) as error:
            await self._close_with(
                str(error), FORBIDDEN if isinstance(error, PermissionDenied) else BAD_ADDRESS
            )
            return
        except Exception:
            logger.exception("A socket on %s could not be authorized.", self.address)
            await self.close(RECONNECT)
            return
        try:
            await self._serve()
        except PermissionDenied as error:
            # The client may reconnect with a fresh token. Without one, it is then refused for good.
            await self._close_with(str(error), RECONNECT)
        except Exception as error:
            if not isinstance(error, ConnectionError):
                logger.exception("A socket on %s failed.", self.address)
            await self.close(RECONNECT)

    async def _serve(self) -> None:
        request = self.identity.request
        for_widget = "widget" in request.GET
        self.wants_last = widget.PAGE + 1 if for_widget else None
        self.builder = FrameBuilder(
            for_widget=for_widget,
            addressed=partial(addressed, request=request, path=request.path),
            viewer=self._user,
        )
        with hub.watching(self.address, self) as feed, Actions(self, feed) as actions:
            self.request_update(feed, None)
            deferred: deque[str | bytes | None] = deque()
            while True:
                # A frame waits for the updates that earlier frames requested, so that answers stay in order.
                if deferred and not (self._pending_updates and self._can_send):
                    if (frame := deferred.popleft()) is None:
                        return
                    self._frames.release(len(frame))
                    await actions.handle(frame)
                elif isinstance(item := await self._next(), str | bytes | None):
                    deferred.append(item)
                else:
                    self._events.release(_size(item))
                    if self._can_send:
                        await self._handle_event(item)

    async def _next(self) -> Item:
        while True:
            if self._must_authorize:
                await self.authorize()
            self._is_idle = True
            item = await self._inbox.get()
            self._is_idle = False
            if not isinstance(item, _Wake):
                return item

    def _expire_authorization(self) -> None:
        self._must_authorize = True
        self._inbox.put_nowait(_Wake())

    async def _handle_event(self, event: FeedEvent) -> None:
        self._pending_updates -= isinstance(event, RequestedUpdate)
        if isinstance(event, NewChunks):
            await self.send_frames(self.builder.new_chunks(event.chunks))
        elif isinstance(event, bus.Said):
            await self.send_frames([event.text])
        elif isinstance(event, FeedFailed):
            self._stop_sending()
        elif isinstance(event, Update):
            await self._check_conversation(event)
            await self.send_frames(self.builder.update(event))
        elif isinstance(event.followup, Followup):
            await self.send_frames(event.followup.frames(event.update))
        else:
            await self._check_conversation(event.update)
            await self.send_frames(
                self.builder.initial_frames(self.address, event.update, self.agent.initial_state)
            )

    async def _check_conversation(self, update: Update) -> None:
        """Authorize again when the conversation is created: it may have another owner."""
        if update.conversation != self.conversation_pk:
            if self.conversation_pk is not None:
                raise ConnectionError  # It was deleted.
            await self.authorize()
            self.conversation_pk = update.conversation
        elif update.has_owner and isinstance(self._user, Visitor):
            await self.authorize()  # They have signed in, and this socket has the cookie from before.

    async def authorize(self) -> None:
        def check() -> tuple[int | None, Any]:
            pk = Conversation.objects.pk_at(self.address)
            access.require(self.agent, user := self.identity.user(), "read")
            return pk, user

        pk, self._user = await db.run_auth(check)
        if self._expiry:
            self._expiry.cancel()
        else:
            self.conversation_pk = pk
        self._must_authorize = False
        loop = asyncio.get_running_loop()
        self._expiry = loop.call_later(conf().REAUTHORIZE_SECONDS, self._expire_authorization)

    async def _close_with(self, reason: str, code: int) -> None:
        await self.send_frames([frames.frame("error", error=reason)])
        await self.close(code)


def _size(event: FeedEvent) -> int:
    if isinstance(event, RequestedUpdate):
        event = event.update
    if isinstance(event, Update):
        return sum(len(entry.json) for entry in event.transcript.stored)
    return (
        event.size if isinstance(event, NewChunks) else len(event.text) if isinstance(event, bus.Said) else 0
    )
