"""From a request to the inbox. The SDK verifies and parses; its own dedupe and queues are not used."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, cast

from chat_sdk import ActionEvent, Adapter, Chat, Message, SlashCommandEvent, StateAdapter, WebhookOptions
from django.core.exceptions import ImproperlyConfigured

from agents_app.runtime.execution import context, user_code
from agents_app.runtime.process import db, event_loop
from agents_app.telemetry import propagation
from chat_state.bridge import approvals, chats, compat, inbox, platforms, threads
from chat_state.bridge.bot import Bot
from chat_state.bridge.entry import Entry
from chat_state.bridge.platforms.base import APPROVAL_BUTTONS


class Intake:
    """The tasks that one webhook request has started."""

    def __init__(self) -> None:
        self.messages: list[asyncio.Future[Any]] = []
        """The tasks that store a message, or the answer to an approval."""
        self.adapter_tasks: list[asyncio.Future[Any]] = []
        """The adapter's own tasks, which may yet lead to a message."""
        self.handlers: list[asyncio.Future[Any]] = []
        self.markers: list[tuple[StateAdapter, str, int | None]] = []
        self.failure: Exception | None = None

    async def settle(self) -> None:
        """Return once the request may be acknowledged."""
        await asyncio.sleep(0)  # Slack's adapter writes its marker in a task that it does not expose.
        while not self.messages and (pending := [task for task in self.adapter_tasks if not task.done()]):
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*self.messages)
        if self.failure:
            raise self.failure
        if not self.messages:  # The inbox knows a repeated message. A repeated click needs its marker.
            for state, key, ttl_ms in self.markers:
                await state.set(key, True, ttl_ms)


_intake: ContextVar[Intake] = ContextVar("intake")


@asynccontextmanager
async def _required_for_ack() -> AsyncIterator[None]:
    """A failure in here keeps the request from being acknowledged, whatever the adapter makes of it."""
    try:
        yield
    except Exception as error:
        _intake.get(Intake()).failure = error
        raise


async def receive(bot: Bot, adapter: str, request: Any) -> Any:
    """The SDK's response, or None if the bot has no such adapter.

    Call it on the runner's event loop, because handlers keep running after the request has ended.
    """

    async def respond(chat: Chat) -> None:
        intake = Intake()
        _intake.set(intake)
        tasks = intake.adapter_tasks if isinstance(chat, InboxChat) else intake.handlers
        options = WebhookOptions(wait_until=lambda task: tasks.append(asyncio.ensure_future(task)))
        try:
            response = await chat.webhooks[adapter](request, options) if adapter in chat.webhooks else None
            await intake.settle()
            answer.set_result(response)
        except Exception as error:
            answer.set_exception(error)
        # Handlers run on after the answer, and must still find their agent and their chat.
        await asyncio.gather(*intake.adapter_tasks, *intake.handlers, return_exceptions=True)

    async def handle() -> None:
        try:
            async with chats.using(bot) as chat:
                with context.running(chats.run_of(bot)):
                    await respond(chat)
        except Exception as error:  # The bot could not start.
            answer.set_exception(error)

    answer: asyncio.Future[Any] = asyncio.Future()
    event_loop.spawn(propagation.carrying(handle()))
    return await asyncio.shield(answer)


class InboxChat(Chat):
    """Puts messages in the inbox. Buttons, reactions, commands and modals go to handlers as usual."""

    def __init__(self, bot: Bot, adapters: list[Adapter], state: StateAdapter) -> None:
        if not isinstance(adapters, list | tuple) or len({each.name for each in adapters}) < len(adapters):
            raise ImproperlyConfigured(
                f"{type(bot).__name__}.get_adapters() must return a list, with one adapter for each platform."
            )
        super().__init__(
            adapters={adapter.name: adapter for adapter in adapters},
            state=cast(StateAdapter, _DeferredMarkers(state)),
            user_name=bot.slug,
            logger="warn",
        )
        self._bot = bot
        # The response does not wait for a button's handler.
        compat.divert_handler_tasks(self, lambda task: _intake.get(Intake()).handlers.append(task))
        for name in self.webhooks:
            platforms.of(self, name).prepare_for_inbox(_required_for_ack())

    async def initialize(self) -> None:
        if compat.has_message_handlers(self):
            raise ImproperlyConfigured(
                f"{type(self._bot).__name__}.create_chat() adds a handler for messages, which never runs. "
                "Override should_reply() or on_chat_message(), or return a Chat of your own."
            )
        await super().initialize()

    def process_message(
        self, adapter: Adapter, thread_id: str, message_or_factory: Any, options: WebhookOptions | None = None
    ) -> asyncio.Task[None] | None:
        task = super().process_message(adapter, thread_id, message_or_factory)
        if task:
            _intake.get(Intake()).messages.append(task)
        return task

    def process_slash_command(
        self, event: SlashCommandEvent, options: WebhookOptions | None = None
    ) -> asyncio.Task[None] | None:
        handled = compat.handles_command(self, event.command)
        if not handled and (message := platforms.of(self, event.adapter.name).command_as_message(event)):
            return self.process_message(event.adapter, message.thread_id, message)
        return super().process_slash_command(event, options)

    def process_action(
        self, event: ActionEvent, options: WebhookOptions | None = None
    ) -> asyncio.Task[None] | None:
        if event.action_id not in APPROVAL_BUTTONS:
            return super().process_action(event, options)
        task = asyncio.create_task(self._answer_approval(event))
        _intake.get(Intake()).messages.append(task)
        return task

    async def _answer_approval(self, click: ActionEvent) -> None:
        outcome = await user_code.call(approvals.answer, self._bot, click)
        telling = approvals.tell(platforms.of(self, click.adapter.name), click, outcome)
        _intake.get(Intake()).handlers.append(asyncio.create_task(telling))

    async def process_modal_submit(
        self, event: Any, context_id: str | None = None, options: WebhookOptions | None = None
    ) -> Any:
        return await super().process_modal_submit(event, context_id)  # Nothing waits for its callback.

    async def handle_incoming_message(self, adapter: Adapter, thread_id: str, message: Message) -> None:
        async with _required_for_ack():
            platform = platforms.of(self, adapter.name)
            if move := platform.announced_move(message):
                await threads.move(self._bot, *move)
            if message.author.is_me or platform.is_empty(message):
                return
            is_direct = hasattr(adapter, "is_dm") and bool(adapter.is_dm(thread_id))
            message.is_mention = is_direct or await self._is_addressed(adapter, thread_id, message)
            if await user_code.call(self._bot.should_reply, message):
                await threads.ask_for_tenant(self._bot, thread_id, message, platform.workspace())
                await threads.remember(self._bot, thread_id, platform.workspace())
                entry = Entry(
                    thread_id, is_direct, platform.recipient(message), await platform.with_quotes(message)
                )
                await db.write(inbox.store, self._bot, entry, propagation.current())

    async def _is_addressed(self, adapter: Adapter, thread_id: str, message: Message) -> bool:
        is_reply_to_bot = message.reply_to and message.reply_to.author.is_me
        if compat.detect_mention(self, adapter, message) or is_reply_to_bot:
            return True
        # The bot follows a thread that it has been called into, but not a whole group.
        is_whole_group = adapter.channel_id_from_thread_id(thread_id) == thread_id
        return not is_whole_group and await db.read(threads.exists, self._bot, thread_id)


class _DeferredMarkers:
    """A state adapter that holds back seen-markers, so that a request which failed can be delivered again."""

    def __init__(self, state: StateAdapter) -> None:
        self._state = state

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    async def set(self, key: str, value: Any, ttl_ms: int | None = None) -> None:
        if not self._holds_back(key, ttl_ms):
            await self._state.set(key, value, ttl_ms)

    async def set_if_not_exists(self, key: str, value: Any, ttl_ms: int | None = None) -> bool:
        if self._holds_back(key, ttl_ms):
            return await self._state.get(key) is None
        return await self._state.set_if_not_exists(key, value, ttl_ms)

    def _holds_back(self, key: str, ttl_ms: int | None) -> bool:
        if is_marker := key.startswith(platforms.SEEN_MARKERS):
            _intake.get(Intake()).markers.append((self._state, key, ttl_ms))
        return is_marker
