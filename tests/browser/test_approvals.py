"""Tool calls that wait for a person or for the page, as the customer and the approvers see them."""

import json

from asgiref.sync import sync_to_async as orm
from django.contrib.auth.models import Group, User
from django.utils import timezone
from playwright.async_api import expect

from tests.browser.widget import tokens
from tests.site.agents import Staffed


def headline(card):
    return card.locator("summary")


async def the_customers_own(chat):
    await chat.send("tool=deploy tokens=2")
    await expect(chat.announcements).to_contain_text(["Deploy: Needs your approval."])
    await expect(chat.calls.get_by_text("staging")).to_be_visible()
    await chat.button("Approve").press("Enter")
    await expect(headline(chat.calls)).to_have_text("Deploy Done")
    await expect(headline(chat.calls)).to_be_focused()
    await expect(chat.calls).to_contain_text("Approved by you.")
    await expect(chat.replies).to_have_text([tokens(2)])
    await expect(chat.messages).to_have_count(2)

    await chat.send("tool=deploy tokens=3")
    await chat.button("Deny").dblclick()
    await expect(chat.calls.nth(1)).to_contain_text("Denied by you.")
    await expect(chat.replies).to_have_text([tokens(2), tokens(3)])
    await expect(chat.alert).to_be_empty()


async def two_calls_and_two_approvers(chat, desk, agent):
    await chat.send("tool=promote,deploy tokens=4")
    promote = chat.calls.nth(2)
    await expect(headline(promote)).to_have_text("Promote Waiting for approval by staff")
    await expect(promote.get_by_text("staging")).to_be_visible()
    await expect(promote.get_by_role("button")).to_have_count(0)
    await chat.look("waiting")
    await expect(desk.button("Approve")).to_have_count(2)
    await desk.look("approver")

    # The button is kept, to be pressed as by someone whom the other answer has not reached yet.
    late = await desk.button("Deny").first.element_handle()
    colleague = await orm(User.objects.create_superuser)("grace", first_name="Grace", last_name="Hopper")
    await agent.aanswer_approval((await agent.approvals.afirst()).call_id, True, user=colleague)
    await expect(promote).to_contain_text("Approved by Grace Hopper. It will run once the other requests")
    await expect(desk.button("Deny")).to_have_count(1)
    await late.evaluate("button => button.click()")
    await expect(desk.alert).to_contain_text("It was already approved by Grace Hopper.")
    await desk.look("too-late")

    await desk.button("Approve").click()
    await expect(headline(promote)).to_have_text("Promote Done")
    await expect(chat.replies.nth(2)).to_have_text(tokens(4))
    await expect(chat.calls.nth(3)).to_contain_text("Approved by staff.")
    assert await Group.objects.acount() == 1


async def calls_that_come_to_nothing(chat, desk, agent):
    await chat.send("tool=refund tokens=1")
    await desk.button("Approve").click()
    await expect(headline(chat.calls.nth(4))).to_have_text("Refund Failed")
    await expect(chat.calls.nth(4).get_by_text("The <b>card</b> has expired.")).to_be_visible()
    await chat.idle()

    await chat.send("tool=deploy tokens=1")
    await expect(chat.button("Approve")).to_be_visible()
    await agent.approvals.aupdate(expires_at=timezone.now())
    await expect(headline(chat.calls.nth(5))).to_have_text("Deploy Expired")
    await expect(chat.replies).to_have_count(5)
    await chat.idle()

    # Stop, while the turn that would run an approved call waits for its time.
    await chat.send("tool=deploy tokens=1")
    await expect(chat.button("Approve")).to_be_visible()
    await chat.idle()
    await orm(agent.approve_for_later)(await User.objects.aget(username="grace"))
    await chat.button("Stop").click()
    for each in (chat, desk):
        await expect(headline(each.calls.nth(6))).to_have_text("Deploy Not run")
        await expect(each.calls.nth(6)).to_contain_text("Approved by Grace Hopper. The reply ended before")
    await chat.look("came-to-nothing")


async def a_failure_after_the_answer(chat):
    await chat.send("tool=deploy tokens=3 fail_after=1")
    await chat.button("Approve").click()
    await chat.button("Try again").click()
    await expect(chat.replies.last).to_have_text(tokens(5))
    await expect(chat.outcomes).to_have_count(0)
    await expect(chat.calls).to_have_count(8)  # The call that had run is kept, and is not asked for again.
    await expect(headline(chat.calls.last)).to_have_text("Deploy Done")


async def client_tools(chat, desk, agent):
    register = "chat => chat.registerTool('locate', %s)"
    await desk.root.evaluate(register % "() => 'the office'")
    await chat.send("tool=locate tokens=1")
    await expect(headline(chat.calls.last)).to_have_text("Locate Not available on this page")
    await expect(headline(desk.calls.last)).to_contain_text("Waiting for the sender")
    await chat.look("unsupported")
    await chat.button("Continue without it").click()
    await expect(headline(chat.calls.last)).to_have_text("Locate Failed")
    await expect(chat.calls.last).to_contain_text("This page cannot do that.")  # A string, so translatable.
    await expect(chat.replies.last).to_have_text(tokens(1))

    await chat.send("tool=locate tokens=2")
    await expect(chat.button("Continue without it")).to_be_visible()
    await chat.root.evaluate(
        register % "async ({target}) => ({target, runs: window.runs = (window.runs ?? 0) + 1})"
    )
    await expect(chat.replies.last).to_have_text(tokens(2))
    assert '"output": {"target": "staging", "runs": 1}' in json.dumps((await agent.amessages())[-1])

    await chat.root.evaluate(register % "() => { throw new Error('No signal.') }")
    await chat.send("tool=locate tokens=3")
    await expect(chat.calls.last).to_contain_text("No signal.")
    await expect(chat.replies.last).to_have_text(tokens(3))
    assert await chat.page.evaluate("window.runs") == 1


async def in_their_own_conversation(desk, staff):
    await Staffed.acreate("own", owner=staff)
    await desk.page.goto("/chat/staffed/own")
    await desk.send("tool=refund")
    await expect(headline(desk.calls)).to_have_text("Refund Waiting for approval by staff")
    await expect(desk.button("Approve")).to_have_count(0)


async def test_calls_that_wait(visit, customer, staff):
    agent = await Staffed.acreate("one", owner=customer)
    chat, desk = await visit("/chat/staffed/one", customer), await visit("/chat/staffed/one", staff)
    await the_customers_own(chat)
    await two_calls_and_two_approvers(chat, desk, agent)
    await calls_that_come_to_nothing(chat, desk, agent)
    await a_failure_after_the_answer(chat)
    await client_tools(chat, desk, agent)
    await in_their_own_conversation(desk, staff)
