"""A customer's widget and the admin's inbox, side by side in Chromium."""

from playwright.async_api import expect

from tests.browser.widget import tokens
from tests.site.agents import Owned


async def test_a_person_takes_over_and_hands_back(visit, customer, staff):
    staff.first_name = "Sam <b>Lee</b>"
    await staff.asave()
    agent = await Owned.acreate("one", owner=customer)
    chat = await visit("/chat/owned/one", customer)
    await chat.idle()
    desk = await visit("/admin/agents_app/handover/", staff)
    page = desk.page
    await agent.ahand_over("The kettle arrived broken.")
    await chat.send("Anyone?")
    await expect(chat.typed).to_have_text(["Anyone?"])

    await expect(page.get_by_role("row").last).to_contain_text("has a new message")
    await desk.look("inbox")
    await page.get_by_role("link", name="customer").click()
    box, shown = page.get_by_label("Reply to the customer"), page.get_by_role("region", name="Messages")
    await expect(shown).to_contain_text("Anyone?")
    await expect(chat.status).to_have_text("A person will answer you here.")
    await expect(chat.button("Stop")).to_be_hidden()
    await expect(chat.box).to_have_value("")
    await expect(chat.alert).to_be_empty()
    assert await chat.status.evaluate("status => status.getAnimations({subtree: true}).length") == 0

    # A draft outlasts both taking the conversation and a new message.
    await box.fill("A new one is **on its way**.")
    await page.get_by_role("button", name="Take", exact=True).click()
    await expect(page.get_by_text("taken by Sam")).to_be_visible()
    await chat.send("It leaks.")
    await expect(shown).to_contain_text("It leaks.")
    await page.get_by_role("button", name="Send").click()
    await expect(chat.root.locator("[data-from=staff] .ac-author")).to_have_text("Sam <b>Lee</b>")
    await expect(chat.announcements).to_contain_text("Sam <b>Lee</b>: A new one is on its way.")
    await chat.page.reload()
    await expect(chat.status).to_have_text("A person will answer you here.")
    await chat.send("tokens=2")
    await expect(shown).to_contain_text("tokens=2")
    await chat.look("handed-over")
    await desk.look("inbox-conversation")

    await page.get_by_role("button", name="Hand back to the agent").click()
    await expect(page.get_by_text("No conversation is waiting here.")).to_be_visible()
    await expect(chat.replies.last).to_have_text(tokens(2))
    await chat.idle()
