"""The widget as a test handles it."""

import os
import re

from playwright.async_api import expect

# Chromium logs each attempt to reach a server that a test has stopped.
SERVER_IS_DOWN = re.compile(r"WebSocket connection to .* failed")


def tokens(count):
    """A whole reply from the scripted model: each token once, and in order."""
    return re.compile(r"^\s*" + r"\s+".join(rf"t{index}@\d+" for index in range(count)) + r"\s*$")


class Widget:
    def __init__(self, root):
        self.root = root
        self.box = root.get_by_role("textbox", name="Message")
        self.status = root.get_by_role("status")
        self.alert = root.get_by_role("alert")
        self.log = root.get_by_role("group", name="Messages")
        self.messages = root.get_by_role("article")
        self.typed = root.locator("[data-from=you] .ac-text")
        self.replies = root.locator(".ac-markdown")
        self.calls = root.locator(".ac-call")
        self.outcomes = root.locator(".ac-outcome")
        self.announcements = root.locator("[aria-live] p")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    async def send(self, text):
        await expect(self.root).to_have_attribute("data-status", re.compile("."))
        await self.box.fill(text)
        await self.box.press("Enter")

    async def attach(self, name, media_type, content):
        async with self.root.page.expect_file_chooser() as chooser:
            await self.button("Attach a file").click()
        await (await chooser.value).set_files({"name": name, "mimeType": media_type, "buffer": content})

    async def idle(self):
        await expect(self.root).to_have_attribute("data-status", "idle")


class Visitor(Widget):
    """A page and its first widget, with all that the page was sent and all that went wrong in it."""

    def __init__(self, page):
        super().__init__(page.locator("agent-chat").first)
        self.page = page
        self.errors, self.received, self.requests = [], [], []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._logged)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", self._listen)

    async def look(self, name):
        """With TEST_SCREENSHOTS set to a folder, saves the page at a desktop's size and at a phone's."""
        if folder := os.environ.get("TEST_SCREENSHOTS"):
            for width, height in [(390, 750), (1280, 720)]:
                await self.page.set_viewport_size({"width": width, "height": height})
                await self.page.screenshot(path=f"{folder}/{name}-{width}.png")

    def _logged(self, message):
        if message.type == "error" and not SERVER_IS_DOWN.match(message.text):
            self.errors.append(message.text)

    def _listen(self, socket):
        socket.on("framereceived", lambda frame: self.received.append(frame))
