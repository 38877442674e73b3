"""The widget in Chromium, against Daphne and a scripted model, under a strict Content-Security-Policy."""

import asyncio
import re

from asgiref.sync import sync_to_async as orm
from playwright.async_api import expect

from agents_app import user_message
from agents_app.wire.messages import text_of
from tests.browser.widget import Widget, tokens
from tests.site.agents import Owned

ENDLESS = "tokens=5000 gap_ms=50"


async def test_turns_from_the_box_and_from_the_server(visit, customer):
    agent = await Owned.acreate("one", owner=customer)
    await Owned.acreate("two", owner=customer)
    chat = await visit("/chat/owned/one,two", customer)
    neighbour = Widget(chat.page.locator("agent-chat").last)
    await expect(chat.log).to_contain_text("How can we help?")

    # Neither Shift+Enter nor the Enter that ends an IME composition sends.
    await chat.box.fill("Hello")
    await chat.box.press("Shift+Enter")
    await chat.box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    await chat.box.press_sequentially("tokens=8 gap_ms=30")
    await chat.box.press("Enter")
    await expect(chat.replies).to_have_text([tokens(8)])
    await chat.idle()
    assert await chat.typed.all_inner_texts() == ["Hello\ntokens=8 gap_ms=30"]
    await expect(chat.box).to_be_focused()
    await expect(chat.announcements).to_have_text([re.compile(r"^Assistant: t0@.* t7@\d+$")])
    await expect(neighbour.messages).to_have_count(0)

    # A reload in mid-reply shows the reply from its start, and keeps a draft. Stop keeps what came.
    await chat.send(ENDLESS)
    await expect(chat.replies.nth(1)).to_contain_text("t3@")
    await expect(chat.status).to_have_text("Replying…")
    await chat.box.fill("a draft")
    await chat.page.reload()
    await expect(chat.replies.nth(1)).to_have_text(re.compile(r"^t0@.* t20@"))
    await expect(chat.box).to_have_value("a draft")
    await expect(chat.announcements).to_have_count(0)
    await expect(chat.status).to_have_text("Replying…")
    await chat.button("Stop").press("Enter")
    await expect(chat.outcomes).to_contain_text(["Stopped."])
    await expect(chat.box).to_be_focused()
    await expect(chat.replies.nth(1)).to_have_text(text_of((await agent.amessages())[-1]))

    # The server's prompt is not shown as the customer's, and an internal one never arrives.
    await orm(agent.submit_messages)(f"Order 7 shipped. {ENDLESS}")
    await expect(chat.status).to_have_text("Working in the background…")
    await expect(chat.messages.nth(4)).to_have_text(re.compile("^Automatic message.*Order 7 shipped"))
    await expect(chat.replies.nth(2)).to_contain_text("t1@")
    await chat.send("Meanwhile tokens=2")
    await chat.button("Stop").click()
    await expect(chat.replies.nth(3)).to_have_text(tokens(2))
    await orm(agent.submit_messages)(user_message("classified tokens=3", internal=True))
    await expect(chat.replies.nth(4)).to_have_text(tokens(3))
    await expect(chat.typed).to_have_count(3)
    assert any("Order 7" in frame for frame in chat.received)
    assert not any("classified" in frame for frame in chat.received)

    await neighbour.send("tokens=1")
    await expect(neighbour.replies).to_have_text([tokens(1)])
    await orm(agent.clear)()
    await expect(chat.messages).to_have_count(0)
    await expect(neighbour.messages).to_have_count(2)


async def test_failures_lose_nothing(visit, web, customer):
    agent = await Owned.acreate("one", owner=customer)
    chat = await visit("/chat/owned/one", customer)

    # A failure is still there after a reload, and a retry replaces the broken reply.
    await chat.send("tokens=5 fail_after=2")
    await expect(chat.outcomes).to_contain_text(["The reply could not be completed."])
    await chat.page.reload()
    await expect(chat.replies).to_have_text([tokens(2)])
    broken = await chat.replies.inner_text()
    await chat.button("Try again").click()
    await expect(chat.replies).not_to_have_text([broken])
    await expect(chat.button("Try again")).to_be_visible()
    await expect(chat.replies).to_have_text([tokens(2)])
    await expect(chat.typed).to_have_count(1)

    # The server dies in mid-reply, and a message is written while it is down.
    await chat.send("tokens=40 gap_ms=50")
    await expect(chat.replies.nth(1)).to_contain_text("t2@")
    web.kill()
    await expect(chat.status).to_have_text("Reconnecting…")
    await chat.send("While offline tokens=3")
    await expect(chat.messages.last.get_by_text("Waiting to be sent")).to_be_visible()
    await asyncio.to_thread(lambda: web.start().wait_for_port(web.port))
    await expect(chat.replies.last).to_have_text(tokens(3))
    await chat.idle()
    stored = [text_of(message) for message in await agent.amessages()]
    assert stored[::2] == ["tokens=5 fail_after=2", "tokens=40 gap_ms=50", "While offline tokens=3"]
    await expect(chat.replies).to_have_text(stored[1::2])

    # A message goes back to the box if the sender has lost access, and is still there when they are back.
    customer.is_active = False
    await customer.asave()
    await chat.send("Am I still in?")
    await expect(chat.alert).to_contain_text("You do not have access to this chat.")
    await expect(chat.box).to_have_value("Am I still in?")
    await expect(chat.button("Send")).to_be_disabled()
    customer.is_active = True
    await customer.asave()
    await chat.page.reload()
    await expect(chat.typed).to_have_count(3)
    await expect(chat.box).to_have_value("Am I still in?")

    # So does one that the agent drops because it is busy.
    await chat.page.goto("/chat/probe-chat-drop/one")
    await chat.send(ENDLESS)
    await expect(chat.replies).to_contain_text(["t1@"])
    await chat.send("Too soon")
    await expect(chat.alert).to_contain_text("Your message was not sent.")
    await expect(chat.box).to_have_value("Too soon")
    await expect(chat.typed).to_have_text([ENDLESS])
