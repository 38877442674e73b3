"""What a tool shows while it runs, and what it leaves in the reply."""

from asgiref.sync import sync_to_async as orm
from playwright.async_api import expect

from tests.site.agents import ProbeReporter


async def test_progress_then_a_download_and_a_source(visit):
    chat = await visit("/chat/probe-reporter/c")
    await chat.send("tool=report")
    await expect(chat.calls).to_contain_text("Reading <b>staging</b>")
    await chat.page.reload()
    await expect(chat.calls).to_contain_text("Reading <b>staging</b>")

    await orm(ProbeReporter("c").set_state)({"count": 1})
    await expect(chat.replies).to_have_count(1)
    await chat.idle()
    await expect(chat.calls).not_to_contain_text("Reading")
    source = chat.root.get_by_role("link", name="Price list")
    await expect(source).to_have_attribute("href", "https://example.com/prices")
    async with chat.page.expect_download() as started:
        await chat.button("report.bin").click()
    download = await started.value
    assert (download.suggested_filename, (await download.path()).stat().st_size) == ("report.bin", 2**21)
