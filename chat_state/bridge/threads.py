"""Maps a platform's thread to its conversation, and back."""

import json
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import TypeVar, cast
from urllib.parse import quote, unquote

from chat_sdk import Message, StateAdapter
from chat_sdk.shared.errors import AdapterRateLimitError

from agents_app.agent import Agent
from agents_app.async_variants import async_variant
from agents_app.exceptions import GiveUp, InvalidInput
from agents_app.models import Conversation
from agents_app.runtime.conversations import creating, tenants
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.runtime.execution import user_code
from agents_app.runtime.fibers.jobs import RetryAfter
from agents_app.runtime.process import db
from agents_app.wire.text import Json
from chat_state.adapter import create_chat_sdk_state
from chat_state.bridge import chats, platforms
from chat_state.bridge.bot import Bot
from chat_state.bridge.platforms.base import Platform, ThreadMoved
from chat_state.models import Kind
from chat_state.sessions import Session
from chat_state.store import ShardStore, Slot

T = TypeVar("T")

PREFIX = "thread:"
LONGEST_SPELLED_OUT = 200
KEY = "messenger-thread"
MOVED_KEY = "messenger-moved-from:{}"  # In the bot's state, by a thread's new id: its first id.


def name_for(bot: Bot, thread_id: str) -> str:
    """The name of the thread's conversation, which stays the same if the platform changes the id."""
    if not isinstance(thread_id, str) or not all(thread_id.partition(":")):
        raise InvalidInput(f"A thread's id starts with its platform, like 'telegram:42', not {thread_id!r}.")
    if platforms.class_for(thread_id).may_have_moved(thread_id):
        store = ShardStore(bot._address, "default")
        if first_id := Slot(store, Kind.VALUE, MOVED_KEY.format(thread_id)).get(Session(store.database)):
            return _name(json.loads(first_id))
    return _name(thread_id)


def _name(thread_id: str) -> str:
    """The id itself where it fits, so that the admin shows it and nothing else need be stored."""
    spelled = quote(thread_id, safe=":")
    return PREFIX + (spelled if len(spelled) <= LONGEST_SPELLED_OUT else sha256(spelled.encode()).hexdigest())


def exists(bot: Bot, thread_id: str) -> bool:
    name = creating.child_name(bot._address, name_for(bot, thread_id))
    return Conversation.objects.filter(agent=bot.slug, name=name).exists()


def is_thread(agent: Bot) -> bool:
    return agent.name.startswith(PREFIX)


async def ask_for_tenant(bot: Bot, thread_id: str, message: Message, workspace: Json | None) -> None:
    if bot._has_messenger_hook("get_messenger_tenant"):
        # The message's own `team` is its sender's, who may be a guest from another workspace.
        installation_id = (workspace or {}).get("installation_id")
        if tenant := tenants.check(await user_code.call(bot.get_messenger_tenant, message, installation_id)):
            await db.write(_offer_tenant, bot, thread_id, tenant)


def _offer_tenant(bot: Bot, thread_id: str, tenant: str) -> None:
    """The first tenant stays: several workspaces may share one thread."""
    with change_conversation(bot.for_thread(thread_id)) as conversation:
        if not conversation.tenant:
            tenants.assign(conversation.pk, tenant)


async def remember(bot: Bot, thread_id: str, workspace: Json | None) -> None:
    """Store what the conversation's name cannot hold, in its own state so that it is deleted with it."""
    if workspace or _spelled_in(_name(thread_id)) != thread_id:
        state = await _state_of(await db.write(bot.for_thread, thread_id))
        await state.set(KEY, {"thread_id": thread_id, "workspace": workspace})


async def move(bot: Bot, old_id: str, new_id: str) -> None:
    """Have a thread's conversation post to the new id, and take its messages unless another already does."""
    if not await db.read(exists, bot, old_id):
        return
    state = await _state_of(await db.write(bot.for_thread, old_id))
    await state.set(KEY, {"thread_id": new_id, "workspace": None})
    if not await db.read(exists, bot, new_id):
        await (await _state_of(bot)).set(MOVED_KEY.format(new_id), old_id)


async def on_platform(conversation: Bot, work: Callable[[Platform, str], Awaitable[T]]) -> T:
    """In a fiber, call `work(platform, thread_id)` with the credentials of the thread's workspace."""
    bot = await async_variant(conversation._bot_itself)()
    kept = await (await _state_of(conversation)).get(KEY) or {}
    thread_id = kept.get("thread_id") or _spelled_in(conversation.name.rpartition("@")[0])
    async with chats.using(bot) as chat:
        if (adapter := thread_id.partition(":")[0]) not in chat.webhooks:
            raise GiveUp(f"The bot has no adapter for the thread {thread_id!r}.")
        platform = platforms.of(chat, adapter)
        try:
            async with platform.signed_in(kept.get("workspace")):
                try:
                    return await work(platform, thread_id)
                except ThreadMoved as moved:
                    await move(bot, thread_id, moved.thread_id)
                    return await work(platform, moved.thread_id)
        except AdapterRateLimitError as error:
            raise RetryAfter(str(error), error.retry_after or 0) from None


async def _state_of(conversation: Bot) -> StateAdapter:
    state = create_chat_sdk_state(cast(Agent, conversation))
    await state.connect()
    return state


def _spelled_in(name: str) -> str:
    return unquote(name.removeprefix(PREFIX))
