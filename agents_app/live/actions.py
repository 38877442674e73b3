"""What each frame from a client does. Every one that changes anything goes through `authorize` first."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.utils import translation
from django.utils.translation import gettext, gettext_noop

from agents_app import access
from agents_app.conf import conf
from agents_app.exceptions import InvalidInput, LimitReached
from agents_app.inbound import sending
from agents_app.live import call_details, frames, markdown, rate
from agents_app.live.calls import Calls
from agents_app.live.feed import Feed
from agents_app.live.frame_builder import FrameBuilder, Frames
from agents_app.live.identity import Identity
from agents_app.live.reading import Update, ended_between
from agents_app.models import Conversation, Status, ToolCall
from agents_app.runtime.conversations import client_history, state
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import user_code
from agents_app.runtime.process import db, event_loop, group_commit, priority
from agents_app.runtime.tools import pending_calls
from agents_app.runtime.turns import ending, retrying, sends
from agents_app.runtime.worker import runner
from agents_app.wire.messages import new_id
from agents_app.wire.requests import ChatRequest
from agents_app.wire.text import Json, dumps, identifier, outer_fields, parse_request

logger = logging.getLogger(__name__)

T = TypeVar("T")

FAILED = gettext_noop("The request could not be handled.")
MAX_VERSION = 2**53


class Socket(Protocol):
    agent: AgentLike
    conversation_pk: int | None
    identity: Identity
    language: str
    builder: FrameBuilder

    def request_update(self, feed: Feed, followup: "Followup") -> None: ...
    async def send_frames(self, frames_to_send: Frames | list[str]) -> None: ...
    async def authorize(self) -> None: ...


@dataclass(frozen=True)
class Followup:
    """Frames to send once the conversation has been read from the database again."""

    frames: Callable[[Update], Frames | list[str]]


class Actions:
    def __init__(self, socket: Socket, feed: Feed) -> None:
        self._socket = socket
        self._agent = socket.agent
        self._builder = socket.builder
        self._feed = feed
        self._calls = Calls(socket.agent, socket.send_frames)
        self._rate = rate.Rate()
        self._cost = 0
        """How many frames the current one counts as, for the rate limit."""
        self._handlers: dict[str, Callable[[Json], Awaitable[None]]] = {
            "cf_agent_use_chat_request": self._send,
            "cf_agent_chat_request_cancel": self._cancel,
            "cf_agent_chat_clear": self._clear,
            "cf_agent_chat_messages": self._set_messages,
            "cf_agent_stream_resume_request": self._probe,
            "cf_agent_stream_resume_ack": self._acknowledge,
            "cf_agent_tool_approval": self._approve,
            "cf_agent_tool_result": self._give_result,
            "cf_agent_state": self._set_state,
            "rpc": self._call,
            "widget_render": self._render,
            "widget_retry": self._retry,
            "widget_check": self._check_access,
            "widget_catch_up": self._catch_up,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._calls.stop_streams()

    async def handle(self, text: str | bytes) -> None:
        frame: Json = {}
        self._cost = 0
        try:
            self._rate.check()
            self._cost = 1 + len(text) // rate.FRAME_LENGTH
            frame = parse_request(text, "A frame", max_bytes=conf().MAX_REQUEST_BYTES)
            if (handler := self._handlers.get(kind := str(frame.get("type")))) is None:
                raise InvalidInput(f"{kind[:80]!r} is not a type of frame.")
            await handler(frame)
        except PermissionDenied as error:
            await self._socket.authorize()  # If it may not even read any more, this closes it.
            await self._refuse(frame, str(error))
        except (InvalidInput, LimitReached) as error:
            await self._refuse(frame or outer_fields(text), str(error))
        except Conversation.DoesNotExist:
            await self._refuse(frame, gettext(FAILED))
            self._send_after_update(lambda update: [])  # It finds the deletion, and closes the socket.
        except ConnectionError:  # Far too many frames. This closes the socket.
            raise
        except Exception:
            logger.exception("A frame on %s failed.", self._agent._address)
            await self._refuse(frame, gettext(FAILED))
        self._rate.count(self._cost)

    async def _refuse(self, frame: Json, reason: str) -> None:
        """Send an error. Clients update optimistically, so also send what undoes their change."""
        kind, frame_id = frame.get("type"), frame.get("id")
        # A refused repeat must not end the turn that the first request began.
        if (
            kind == "cf_agent_use_chat_request"
            and isinstance(frame_id, str)
            and not self._builder.is_open(frame_id)
        ):
            self._roll_back(frames.done(frame_id, Status.ERROR, error=reason))
        elif kind == "rpc" and isinstance(frame_id, str):
            await self._socket.send_frames([frames.rpc(frame_id, error=reason)])
        elif kind == "widget_render" and isinstance(frame_id, str):
            await self._socket.send_frames(
                [dumps({"type": kind, "id": frame_id, "html": None, "error": reason})]
            )
        elif kind == "cf_agent_state":
            await self._socket.send_frames([frames.frame("state_error", error=reason)])
            self._send_after_update(lambda update: [frames.state(update.state_or(self._agent.initial_state))])
        else:
            await self._socket.send_frames([frames.frame("error", error=reason)])
            if kind in (
                "cf_agent_chat_clear",
                "cf_agent_chat_messages",
                "cf_agent_tool_approval",
                "cf_agent_tool_result",
            ):
                self._roll_back()

    def _roll_back(self, *then: str) -> None:
        self._send_after_update(lambda update: [self._builder.snapshot(update.transcript), *then])

    def _send_after_update(self, make_frames: Callable[[Update], Frames | list[str]]) -> None:
        self._socket.request_update(self._feed, Followup(make_frames))

    async def _allowed(self, require: Callable[[AgentLike, Any, str], T], action: str) -> tuple[Any, T]:
        def check() -> tuple[Any, T]:
            user = self._socket.identity.user()
            return user, require(self._agent, user, action)

        return await db.run_auth(check)

    async def _permit(self, action: str, *, locks_row: bool = False) -> access.Permit:
        """It is refused if the socket's conversation is gone, even if the socket has yet to hear of that.

        `locks_row` saves a query, for a write that fails by itself if the row is gone.
        """
        request, known = self._socket.identity.request, self._socket.conversation_pk
        require = partial(access.require_to_write, request=request, known_pk=known if locks_row else None)
        _, permit = await self._allowed(require, action)
        if known not in (None, permit.existing_pk):
            raise Conversation.DoesNotExist
        return permit

    async def _send(self, frame: Json) -> None:
        priority.pause_background()
        init = frame.get("init")
        text = init.get("body") if isinstance(init, dict) else None
        body = parse_request(text, "A chat request's init.body", max_bytes=conf().MAX_REQUEST_BYTES)
        request = ChatRequest.parse(
            frame.get("id"), body, max_bytes=conf().MAX_MESSAGE_BYTES, language=self._socket.language
        )
        permit = await self._permit("send", locks_row=True)
        self._builder.sending(request.request_id, keeps_transcript=client_history.can_keep(str(text)))
        # Shielded, because a turn that was claimed for this process must then be run by it.
        receipt = await asyncio.shield(event_loop.spawn(self._accept(permit, request)))
        if isinstance(receipt, Exception):
            raise receipt
        submission = receipt.submission
        if submission and submission.accepted:
            self._cost = 0
        if submission and submission.is_open:
            self._builder.requests.add(request.request_id)
            await self._socket.send_frames(self._builder.acknowledged(request.request_id, as_replay=False))
        else:
            status = submission.status if submission else Status.SKIPPED
            ids = [message["id"] for message in request.tail]
            self._roll_back(frames.done(request.request_id, status, messageIds=ids))

    async def _accept(self, permit: access.Permit, request: ChatRequest) -> sends.Receipt | Exception:
        run_here, receipt = not runner.current().stopping and runner.reserve_live_turn(), None
        try:
            receipt = await group_commit.write(partial(sending.accept, permit, request, run_here=run_here))
        except Exception as error:  # Returned, or it would be logged as a background task's failure.
            return error
        finally:
            if run_here:
                runner.follow_up(receipt)
        return receipt

    async def _cancel(self, frame: Json) -> None:
        request_id = identifier(frame.get("id"), "A request's id")
        if (await self._allowed(access.exists_and_allows, "cancel"))[1]:
            await db.write(ending.cancel, self._agent, request_id)

    async def _clear(self, frame: Json) -> None:
        if (await self._allowed(access.exists_and_allows, "clear"))[1]:
            self._builder.own_clear = await db.write(ending.clear, self._agent)

    async def _set_messages(self, frame: Json) -> None:
        request = ChatRequest.parse(
            new_id(), {"messages": frame.get("messages")}, max_bytes=conf().MAX_MESSAGE_BYTES
        )
        if request.tail:
            permit = await self._permit("send")
            await db.write(
                lambda: sends.keep(self._agent, permit.conversation_pk(), request, user=permit.user)
            )
        else:
            await self._allowed(access.require, "read")
        self._roll_back()

    async def _probe(self, frame: Json) -> None:
        probe_id = frame.get("probeId") and identifier(frame["probeId"], "A probeId")
        await self._allowed(access.require, "read")
        self._send_after_update(lambda update: self._builder.probed(probe_id, update))

    async def _acknowledge(self, frame: Json) -> None:
        request_id = identifier(frame.get("id"), "A request's id")
        await self._allowed(access.require, "read")
        await self._socket.send_frames(self._builder.acknowledged(request_id))

    async def _approve(self, frame: Json) -> None:
        if not isinstance(frame.get("approved"), bool):
            raise InvalidInput("An approval needs `approved`, true or false.")
        answer = partial(pending_calls.answer_approval, approved=frame["approved"])
        if not await self._answer(frame, "approve", answer):
            await self._explain_late_approval(frame["toolCallId"], frame["approved"])

    async def _explain_late_approval(self, call_id: str, approved: bool) -> None:
        def explain() -> str | None:
            calls = ToolCall.objects.filter(**self._agent._address.filter, needs_approval=True)
            if (call := calls.filter(call_id=call_id).first()) is None:
                return None
            with translation.override(self._socket.language or settings.LANGUAGE_CODE):
                return call_details.already_answered(call, approved, self._socket.identity.user())

        if reason := await db.run_auth(explain):
            await self._socket.send_frames([frames.frame("error", error=reason)])

    async def _give_result(self, frame: Json) -> None:
        await self._answer(frame, "send", partial(pending_calls.answer_call, result=frame))

    async def _answer(self, frame: Json, action: str, answer: Callable[..., bool]) -> bool:
        """Returns whether the answer counted."""
        call_id = identifier(frame.get("toolCallId"), "A toolCallId")
        user, exists = await self._allowed(access.exists_and_allows, action)
        auto_continue = frame.get("autoContinue") is not False
        if exists and await db.write(answer, self._agent, call_id, user=user, auto_continue=auto_continue):
            return True
        self._roll_back()  # Someone else answered first.
        return False

    async def _set_state(self, frame: Json) -> None:
        def store(permit: access.Permit) -> int:
            with db.atomic(), lock_conversation(permit.conversation_pk()), self._agent.context():
                return state.update(self._agent, lambda _: frame.get("state"))[1]

        # Both error messages are defined by the protocol.
        try:
            permit = await self._permit("set_state")
            self._builder.own_state = await user_code.call(store, permit)
        except PermissionDenied:
            raise PermissionDenied("Connection is readonly") from None
        except Exception as error:
            logger.info("A client's state for %s was refused: %r", self._agent._address, error)
            raise InvalidInput("State update rejected") from None

    async def _call(self, frame: Json) -> None:
        permit = await self._permit("rpc")
        start = self._calls.prepare(frame, permit.user)
        if permit.existing_pk is None:  # Or the method's first write would make one that has no owner.
            await db.write(permit.conversation_pk)
        start()

    async def _retry(self, frame: Json) -> None:
        message_id = identifier(frame.get("id"), "A message's id")
        await self._allowed(access.require, "edit")
        permit = await self._permit("send")
        if permit.existing_pk is not None:
            await db.write(retrying.retry, permit.existing_pk, message_id, user=permit.user)

    async def _check_access(self, frame: Json) -> None:
        """The widget asks when its tab comes back into use, since its user may have signed out in another."""
        await self._socket.authorize()

    async def _catch_up(self, frame: Json) -> None:
        """After a reconnect, the widget asks which turns ended while it was away."""
        since, until = frame.get("since", ""), frame.get("until", "")
        if not all(type(version) is int and 0 <= version < MAX_VERSION for version in (since, until)):
            raise InvalidInput("Catching up needs two versions, `since` and `until`.")
        await self._allowed(access.require, "read")
        turns = await db.read(ended_between, self._agent._address, since, until)
        await self._socket.send_frames([dumps({"type": "widget_catch_up", "turns": turns})])

    async def _render(self, frame: Json) -> None:
        """The widget asks for the Markdown of a reply that is still streaming, or that came without it."""
        if not isinstance(text := frame.get("text"), str):
            raise InvalidInput("There is no text to render.")
        if len(text) > markdown.MAX_LENGTH:
            raise InvalidInput(f"A text to render may have at most {markdown.MAX_LENGTH:,} characters.")
        self._cost += len(text) // rate.MARKDOWN_LENGTH
        html = await user_code.call(markdown.render, text)
        await self._socket.send_frames(
            [dumps({"type": "widget_render", "id": identifier(frame.get("id"), "An id"), "html": html})]
        )
