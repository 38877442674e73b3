"""What the widget makes of long histories, hostile text, files and Markdown in mid-stream."""

import base64
import json
from pathlib import Path

import pytest
from asgiref.sync import sync_to_async as orm
from playwright.async_api import expect

from agents_app.live.markdown import render
from tests.browser.widget import tokens
from tests.site.agents import ProbeChat

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
MARKUP = "<img src=/tracker onerror=alert(1)><script>alert(1)</script>"
HOSTILE = f"{MARKUP} ![picture](/tracker) [run](javascript:alert(1))\n\n| Total |\n|--:|\n| **9** |"
DOCUMENT = (
    "# Title\n\nSome *words*.\n\n1. one\n\n2. two\n\n   more of two\n\n"
    "```python\nif a:\n\nb = 1\n```\n\n> quoted\n\n| a |\n|---|\n| 1 |\n\nThe end.\n"
)
STREAM_MARKDOWN = (Path(__file__).parent / "stream-markdown.js").read_text()


def reply(*parts):
    return {
        "role": "assistant",
        "parts": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts],
    }


async def older_history(visit):
    await orm(ProbeChat("long").persist_messages)([reply(f"Note {number}") for number in range(120)])
    chat = await visit("/chat/probe-chat/long")
    await expect(chat.messages).to_have_count(50)
    await expect(chat.messages.last).to_be_in_viewport()

    await chat.log.evaluate("log => log.scrollTo(0, 0)")
    await expect(chat.messages).to_have_count(100)
    await expect(chat.log.get_by_text("Note 70", exact=True)).to_be_in_viewport()
    await chat.button("Show earlier messages").press("Enter")
    await expect(chat.replies).to_have_text([f"Note {number}" for number in range(120)])
    await expect(chat.button("Show earlier messages")).to_be_hidden()
    await expect(chat.log).to_be_focused()
    await expect(chat.announcements).to_have_count(0)

    # News neither drops the earlier pages nor drags the reader away from them.
    await orm(ProbeChat("long").persist_messages)([reply("News")])
    await expect(chat.messages).to_have_count(121)
    await expect(chat.messages.last).not_to_be_in_viewport()
    await chat.button("Jump to latest").click()
    await expect(chat.messages.last).to_be_in_viewport()


async def hostile_text(chat):
    parts = [
        {"type": "reasoning", "text": MARKUP},
        {"type": "text", "text": HOSTILE, "html": MARKUP},
        {"type": "source-url", "sourceId": "1", "url": "javascript:alert(1)", "title": MARKUP},
        {"type": "file", "mediaType": "image/png", "url": "/tracker", "filename": "remote.png"},
        {
            "type": "tool-inspect",
            "toolCallId": "1",
            "state": "output-available",
            "input": {},
            "output": MARKUP,
        },
    ]
    await orm(ProbeChat("content").persist_messages)([reply(*parts)])
    await chat.send(f"{MARKUP} tokens=1")
    await expect(chat.replies.last).to_have_text(tokens(1))
    await expect(chat.log.get_by_text(MARKUP)).to_have_count(5)
    await expect(chat.log.locator("img, script, [href^=javascript]")).to_have_count(0)
    await expect(chat.log.get_by_role("cell", name="9")).to_have_css("text-align", "right")
    assert not any("tracker" in url for url in chat.requests)


async def attachments(chat):
    await chat.attach("big.pdf", "application/pdf", bytes(100_000))
    await expect(chat.alert).to_have_text("big.pdf is too large. A message can hold 75 kB of files.")
    await chat.attach("setup.zip", "application/zip", b"PK")
    await expect(chat.alert).to_contain_text("setup.zip cannot be attached.")
    for name in ("notes.md", "mistake.md"):
        await chat.attach(name, "text/markdown", "café".encode())
    await chat.attach("dot.png", "image/png", PIXEL)
    await chat.button("Remove mistake.md").click()
    await chat.send("tokens=2")
    await expect(chat.replies.last).to_have_text(tokens(2))
    await chat.idle()

    sent = (await ProbeChat("content").amessages())[-2]
    assert [part.get("filename") for part in sent["parts"]] == ["notes.md", "dot.png", None]
    await expect(chat.button("dot.png").locator("canvas")).to_be_visible()
    async with chat.page.expect_download() as download:
        await chat.button("notes.md").click()
    assert (await (await download.value).path()).read_bytes() == "café".encode()


async def large_files_and_texts(visit):
    chat = await visit("/chat/probe-chat/large")
    await chat.attach("photo.png", "image/png", photo := PIXEL + bytes(50_000))
    await chat.send("tokens=2")
    await expect(chat.replies.last).to_have_text(tokens(2))
    await orm(ProbeChat("large").persist_messages)([reply("**Long** " + "word " * 15_000) for _ in range(3)])
    await chat.page.reload()
    await expect(chat.button("photo.png").locator("canvas")).to_be_attached()
    await expect(chat.replies.locator("strong")).to_have_count(3)  # The oldest came without its HTML.
    async with chat.page.expect_download() as download:
        await chat.button("photo.png").click()
    assert (await (await download.value).path()).read_bytes() == photo
    assert not any("data:image" in frame for frame in chat.received)


async def markdown_in_mid_stream(chat):
    await chat.page.expose_function("render", render)
    streamed = await chat.page.evaluate(STREAM_MARKDOWN, {"text": DOCUMENT, "pieces": 20})
    assert streamed["html"].replace("\n", "") == render(DOCUMENT).replace("\n", "")
    # Rendering all of it for each piece would come to 20 times its length.
    one_block = "word " * 20_000
    streamed = await chat.page.evaluate(STREAM_MARKDOWN, {"text": one_block, "pieces": 40})
    assert streamed["html"] == render(one_block).strip()
    assert streamed["rendered"] < 8 * len(one_block)


async def a_send_that_is_lost_on_the_way(chat):
    requests = []

    def lose_the_first(socket):
        server = socket.connect_to_server()

        async def forward(text):
            if (frame := json.loads(text))["type"] == "cf_agent_use_chat_request":
                requests.append(frame["id"])
                if len(requests) == 1:
                    return await socket.close(code=3000)
            return server.send(text)

        socket.on_message(forward)

    await chat.page.route_web_socket("**/agents/**", lose_the_first)
    await chat.page.goto("/chat/probe-chat/lossy")
    await chat.send("tokens=3")
    await expect(chat.replies).to_have_text([tokens(3)])
    await expect(chat.typed).to_have_count(1)
    assert requests == [requests[0]] * 2


@pytest.mark.parametrize("settings_of_site", [{"MAX_MESSAGE_BYTES": 100 * 1024}])
async def test_content(visit):
    """The steps share a server, which takes longer to start than they do to run."""
    await older_history(visit)
    await large_files_and_texts(visit)
    chat = await visit("/chat/probe-chat/content")
    await hostile_text(chat)
    await attachments(chat)
    await markdown_in_mid_stream(chat)
    await a_send_that_is_lost_on_the_way(chat)
