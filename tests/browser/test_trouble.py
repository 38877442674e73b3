"""What the customer is told when a reply is slow or ends badly, and what a site's CSS may change."""

import re
from pathlib import Path

from asgiref.sync import sync_to_async as orm
from django.contrib.sessions.models import Session
from playwright.async_api import expect

from agents_app import user_message
from agents_app.models import RateLimit
from tests.browser.test_content import DOCUMENT, reply
from tests.browser.widget import Widget, tokens
from tests.site.agents import Staffed

HERE = Path(__file__).parent
# Ahead of the widget's own rules, as a stylesheet in the page's head is.
ADD_STYLES = """css => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  [...sheet.cssRules].forEach((rule, index) => document.styleSheets[0].insertRule(rule.cssText, index));
}"""
SKIP_AHEAD = "() => { const now = performance.now.bind(performance); performance.now = () => now() + 11_000 }"


async def each_reply_keeps_its_state(chat, agent):
    prompts = ["fail=http", "tokens=2 finish=length", "tokens=1 finish=content_filter"]
    for count, prompt in enumerate(prompts, 1):
        await chat.send(prompt)
        await expect(chat.outcomes).to_have_count(count)
    await orm(agent.submit_messages)(user_message("classified fail=http", internal=True))
    await expect(chat.announcements.last).to_contain_text("An automatic reply could not be completed.")
    await agent.aset_state({"count": 0, "spent": True})
    await chat.send("One more")
    await expect(chat.outcomes).to_have_count(5)
    await agent.aset_state({"count": 0})
    await chat.send("tokens=3")
    await expect(chat.replies.last).to_have_text(tokens(3))
    await chat.page.reload()
    await expect(chat.root.locator(".ac-messages > :visible")).to_have_text(
        [
            re.compile("fail=http"),
            "The reply could not be completed.Try again",
            re.compile("finish=length"),
            re.compile("t1@"),
            "The reply was cut short because it got too long.Continue",
            re.compile("finish=content_filter"),
            re.compile("t0@"),
            re.compile("^A content filter stopped this reply."),
            re.compile("^An automatic reply could not be completed."),
            re.compile("One more"),
            re.compile("^The budget for replies has been used up."),
            re.compile("tokens=3"),
            re.compile("t2@"),
        ]
    )
    await expect(chat.outcomes.get_by_role("button")).to_have_text(["Try again", "Continue"])
    assert not any("classified" in frame or "scripted" in frame for frame in chat.received)
    await chat.look("outcomes")

    # An earlier reply is taken up at the end, and nothing that came after it is lost.
    await chat.button("Continue").click()
    await expect(chat.replies).to_have_text([tokens(1), tokens(3), tokens(2), tokens(5)])
    await expect(chat.typed.last).to_have_text("tokens=2 finish=length")
    await expect(chat.outcomes).to_have_count(4)


async def waiting(chat, agent):
    await chat.send("fail=busy")
    await expect(chat.status).to_have_text(re.compile(r"The AI service is busy. Trying again at \d+:\d\d"))
    await chat.page.reload()
    await expect(chat.status).to_contain_text("The AI service is busy.")
    await chat.look("busy")

    # The second click of the two would otherwise stop the turn that follows.
    await chat.send("first_ms=600000")
    await expect(chat.typed.last).to_have_text("first_ms=600000")
    await chat.button("Stop").click()
    await expect(chat.outcomes.last).to_contain_text("Stopped.")
    await chat.button("Stop").dispatch_event("click")
    await expect(chat.status).to_have_text("Replying…")
    await chat.page.evaluate(SKIP_AHEAD)
    await expect(chat.status).to_have_text("This is taking longer than usual. Waiting for the AI service…")
    await chat.look("slow")
    await RateLimit.objects.all().adelete()  # The refusal has paused background turns for five minutes.


async def a_turn_that_ends_during_a_reconnect(chat, agent):
    await chat.root.evaluate(
        """chat => {
          window.ends = [];
          chat.addEventListener("agent-chat:turn-end", (event) => ends.push(event.detail.outcome));
          chat.disconnectedCallback();
        }"""
    )
    await agent.acancel_submission((await agent.submissions.alast()).submission_id)
    await (await agent.asubmit_messages("tokens=1")).await_result()
    await chat.root.evaluate("chat => chat.connectedCallback()")
    await chat.send("tokens=2 fail_after=1")
    await expect(chat.button("Try again")).to_have_count(2)
    await chat.idle()
    assert await chat.page.evaluate("ends") == ["aborted", "completed", "error"]


async def a_sites_own_css(chat, agent):
    await agent.aclear()
    await agent.apersist_messages(reply(f"{DOCUMENT}\n**Bold**, `code` and [a link](/)."))
    await chat.send("tool=deploy")
    await expect(chat.button("Deny")).to_be_visible()
    await chat.idle()
    await chat.box.focus()
    await chat.button("Deny").hover()
    styles = (HERE / "computed-styles.js").read_text()
    before = await chat.root.evaluate(styles)
    await chat.page.evaluate(ADD_STYLES, (HERE / "site.css").read_text())
    after = await chat.root.evaluate(styles)
    assert [name for name, value in after.items() if before.get(name) != value] == []

    hooks = ":root { --agent-chat-accent: green } .ac-text { font-size: 21px } .ac .ac-approve { color: red }"
    await chat.page.evaluate(ADD_STYLES, hooks)
    await expect(chat.typed).to_have_css("background-color", "rgb(0, 128, 0)")
    await expect(chat.typed).to_have_css("font-size", "21px")
    await expect(chat.button("Approve")).to_have_css("color", "rgb(255, 0, 0)")

    # As a site could write them for 0.1.0.
    for selector in (".ac-markdown p", ".ac-markdown a", ".ac-markdown code", ".ac-deny:hover"):
        await chat.page.evaluate(ADD_STYLES, selector + " { color: red; background: blue }")
        await expect(chat.root.locator(selector).first).to_have_css("color", "rgb(255, 0, 0)")
        await expect(chat.root.locator(selector).first).to_have_css("background-color", "rgb(0, 0, 255)")


async def losing_access(chat):
    other = await Staffed.acreate("two", owner=await Staffed("one").aowner())
    await other.apersist_messages("Private")
    await chat.page.goto("/chat/staffed/one,two")
    erased = Widget(chat.page.locator("agent-chat").last)
    await expect(erased.messages).to_have_count(1)
    await other.adelete()
    await expect(erased.alert).to_contain_text("it may have been deleted")
    await expect(erased.messages).to_have_count(0)

    await expect(chat.messages).to_have_count(3)
    await Session.objects.all().adelete()
    await chat.page.evaluate("dispatchEvent(new Event('focus'))")
    await expect(chat.alert).to_contain_text("You may have signed out")
    await expect(chat.log).to_have_text("", use_inner_text=True)
    await chat.look("signed-out")


async def test_trouble(visit, customer):
    agent = await Staffed.acreate("one", owner=customer)
    chat = await visit("/chat/staffed/one", customer)
    await each_reply_keeps_its_state(chat, agent)
    await waiting(chat, agent)
    await a_turn_that_ends_during_a_reconnect(chat, agent)
    await a_sites_own_css(chat, agent)
    await losing_access(chat)

    # The page is in the browser's language, and so is the turn.
    german = await visit("/chat/probe-chat/german", locale="de-DE")
    await german.send("say=language")
    await expect(german.replies).to_have_text(["de de"])
