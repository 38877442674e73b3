"""The list beside the widget, and feedback. One story, since each starts a server and a browser."""

from asgiref.sync import sync_to_async
from playwright.async_api import expect

from agents_app.models import Feedback
from tests.browser.test_trouble import ADD_STYLES, HERE
from tests.site.agents import Rated

MARKUP = "<img src=x> kettle"


async def test_the_list_and_feedback(visit, customer):
    chat = await visit("/chat/rated")
    chats = chat.page.get_by_role("navigation", name="Chats")
    await a_visitor_starts_and_switches(chat, chats)
    await feedback_survives_a_reload(chat, chats)
    await renaming_and_deleting_by_keyboard(chat, chats)

    await sync_to_async(
        lambda: [Rated.create(f"c{n}", owner=customer).set_title(str(n)) for n in range(22)]
    )()
    chat = await visit("/chat/rated", customer)
    chats = chat.page.get_by_role("navigation", name="Chats")
    await chats.get_by_role("button", name="Show more").click()
    await expect(titles(chats)).to_have_text([str(n) for n in reversed(range(22))])
    await chat.page.keyboard.press("Enter")  # The first of the new rows has the focus.
    await chat.send("tokens=1")
    await expect(titles(chats)).to_have_text(["1", *(str(n) for n in reversed(range(22)) if n != 1)])


def titles(chats):
    return chats.locator(".ac-chat-title")


async def press(chat, *keys):
    for key in keys:
        await chat.page.keyboard.press(key)


async def a_visitor_starts_and_switches(chat, chats):
    await expect(chats.get_by_text("No chats yet.")).to_be_visible()
    await chat.send(MARKUP)
    await expect(titles(chats)).to_have_text([MARKUP])
    await chat.box.fill("A draft")
    await chats.get_by_role("button", name="New chat").dblclick()
    await expect(chat.box).to_be_focused()
    await expect(chat.box).to_have_value("")
    await expect(chat.messages).to_have_count(0)
    await chat.send("Second")
    await expect(titles(chats)).to_have_text(["Second", MARKUP])
    await titles(chats).last.click()
    await expect(chat.typed).to_have_text([MARKUP])
    await expect(chat.box).to_have_value("A draft")


async def feedback_survives_a_reload(chat, chats):
    await chat.button("Good reply").click()
    await chat.button("Add a comment").click()
    await chat.page.keyboard.type(f"{MARKUP} is wrong")
    await chat.look("comment")
    await press(chat, "Tab", "Enter")
    await expect(chat.button("Edit comment")).to_be_focused()
    await press(chat, "Shift+Tab", "Space")
    await expect(chat.button("Bad reply")).to_have_attribute("aria-pressed", "true")

    await chat.page.reload()  # It stays on the older chat.
    await expect(chats.locator("[aria-current]")).to_contain_text(MARKUP)
    await expect(chat.button("Bad reply")).to_have_attribute("aria-pressed", "true")
    await expect(chat.button("Good reply")).to_have_attribute("aria-pressed", "false")
    await expect(chat.root.locator(".ac-comment")).to_have_text(f"{MARKUP} is wrong")
    assert (await Feedback.objects.aget()).rating == "down"


async def renaming_and_deleting_by_keyboard(chat, chats):
    await chats.locator("[aria-current]").focus()
    await press(chat, "Tab", "Enter")
    await chat.page.keyboard.type("Kettle")
    await chat.look("rename")
    styles = (HERE / "computed-styles.js").read_text()
    before = [await root.evaluate(styles) for root in (chats, chat.root)]
    await chat.page.evaluate(ADD_STYLES, (HERE / "site.css").read_text())
    for root, own in zip((chats, chat.root), before, strict=True):
        assert [name for name, value in (await root.evaluate(styles)).items() if own.get(name) != value] == []
    await press(chat, "Enter")
    await expect(chats.get_by_role("button", name="Rename Kettle")).to_be_focused()

    await press(chat, "Tab", "Enter", "Escape")
    await expect(chats.get_by_role("button", name="Delete Kettle")).to_be_focused()
    await press(chat, "Enter")
    await chat.look("delete")
    await press(chat, "Shift+Tab", "Enter")
    await expect(chat.typed).to_have_text(["Second"])
    await expect(chats.locator("[aria-current]")).to_be_focused()
    assert not await Feedback.objects.aexists()
    await press(chat, "Tab", "Tab", "Enter", "Shift+Tab", "Enter")
    await expect(titles(chats)).to_have_text(["Untitled chat"])
    await chat.send("Third")
    await expect(titles(chats)).to_have_text(["Third"])
