"""The shop in a browser. Starting it is slow, so each test follows one story to its end."""

import os
import re
import signal

import pytest
from django.conf import settings
from playwright.sync_api import expect

from tests.support.processes import is_listening


def send(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.get_by_role("button", name="Send", exact=True).click()


def replies(page):
    return page.locator(".ac-message[data-from=assistant]")


def order(page, number):
    """The first that is listed."""
    return page.get_by_role("listitem").filter(has_text=f"Order {number}").first


def post(page, path, **form):
    token = page.locator("[name=csrfmiddlewaretoken]").first.input_value()
    return page.request.post(path, form={"csrfmiddlewaretoken": token, **form}).status


def test_shipping_and_the_digest_start_turns_and_ctrl_c_stops_every_process(demo, stand_in, sign_in):
    demo.start(**stand_in)
    customer = sign_in("customer")
    expect(customer.get_by_text("a tiny model")).to_have_count(0)

    # On a phone the chat comes first. Buying leaves a draft alone, and a repeat makes no second order.
    customer.set_viewport_size({"width": 375, "height": 667})
    expect(customer.get_by_role("textbox", name="Message")).to_be_in_viewport(ratio=1)
    note = {"name": "note.txt", "mimeType": "text/plain", "buffer": b"A note"}
    expect(customer.locator("agent-chat")).to_have_attribute("data-status", "idle")  # Its script has run.
    customer.locator("input[type=file]").set_input_files(note)
    token = customer.locator("form[action*='/2/buy/'] [name=token]").input_value()
    customer.get_by_role("button", name="Buy Spring sencha").dblclick(delay=100)
    expect(customer.get_by_text("Order 1004 has been placed.")).to_be_in_viewport()
    expect(customer.get_by_text("note.txt")).to_be_visible()
    assert post(customer, "/products/2/buy/", token=token) == 200
    customer.get_by_role("button", name="note.txt").click()
    customer.get_by_role("button", name="Ship order 1004").click()

    expect(order(customer, 1004)).to_contain_text("On its way")
    expect(replies(customer)).to_contain_text(["Order 1004 (Spring sencha) has just shipped."])
    expect(customer.locator(".ac-message")).to_have_count(1)  # The prompt is not for the customer's eyes.

    assert post(customer, "/orders/1004/ship/") == 200  # A second click.
    send(customer, "look_up_order 1004")
    expect(replies(customer).last).to_contain_text("Order 1004 (Spring sencha, $14.50) is on its way.")
    expect(replies(customer)).to_have_count(2)

    # An MCP tool, and a typed result.
    send(customer, "brewing_guide sencha")
    expect(replies(customer).last).to_contain_text("Heard: Brew sencha at 75 °C for 2 minutes.")
    for product, notice in [("Stoneware cup", "We suggest the Stoneware cup"), ("Gin", "could not choose")]:
        customer.get_by_label("What are you looking for?").fill(f'{{"response": "{product}"}}')
        customer.get_by_role("button", name="Choose for me").click()
        expect(customer.get_by_text(notice)).to_be_in_viewport()

    # A second chat, with feedback. The digest then brings back the first.
    customer.get_by_role("button", name="New chat").click()
    expect(replies(customer)).to_have_count(0)
    send(customer, "Is sencha green?")
    customer.get_by_role("button", name="Good reply").click()
    expect(customer.get_by_role("button", name="Add a comment")).to_be_visible()
    expect(customer.locator(".ac-chat-title")).to_have_text(["Is sencha green?", "Your orders"])
    customer.get_by_role("button", name="Send one now").click()
    expect(customer.get_by_text("A digest is due in five seconds")).to_be_in_viewport()
    expect(customer.locator("#orders li")).to_have_count(4)
    demo.process.wait_for(lambda: "To: customer@example.com" in demo.process.output, "the digest's mail")
    expect(replies(customer).last).to_contain_text("Sum up where each of my orders stands.")

    assert "MCP server" not in demo.process.output  # Every process could start it.

    started = dict(re.findall(r"(\w+) started \(pid=(\d+)\)", demo.process.output))
    assert set(started) == ({"web", "worker", "beat"} if settings.ON_POSTGRES else {"web"})
    assert demo.process.terminate(signal.SIGINT) == 0
    assert not is_listening(demo.port)
    for pid in started.values():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_refund_waits_for_staff(demo, stand_in, sign_in):
    demo.start(**stand_in)
    customer, staff = sign_in("customer"), sign_in("staff", "/refunds/")

    def ask_for_refund(number):
        send(customer, f"refund {number}")
        expect(replies(customer).last).to_contain_text("Waiting for approval by staff")
        staff.reload()
        return order(staff, number)

    request = ask_for_refund(1001)
    expect(request).to_contain_text("Cast-iron teapot · Delivered")
    answer = request.locator("form").get_attribute("action")
    assert customer.request.get("/refunds/").status == 403
    assert post(customer, answer, decision="approve") == 403
    assert post(staff, answer, decision="perhaps") == 400

    request.get_by_role("button", name="Approve").click()
    expect(replies(customer).last).to_contain_text("Heard: Order 1001 has been refunded: $48.00")
    expect(order(customer, 1001)).to_contain_text("Refunded")
    expect(order(staff, 1001)).to_contain_text("Refunded")

    ask_for_refund(1002).get_by_role("button", name="Deny").click()
    expect(staff.get_by_text("None is waiting")).to_be_visible()
    expect(replies(customer).last).to_contain_text(re.compile("Denied.*Heard:", re.S))
    customer.reload()
    expect(order(customer, 1002)).to_contain_text("On its way")

    ask_for_refund(1001).get_by_role("button", name="Approve").click()
    expect(replies(customer).last).to_contain_text("Order 1001 has already been refunded.")
    expect(order(staff, 1001)).to_contain_text(re.compile("Not refunded.*already been refunded", re.S))
    for model in ("shard", "entry"):
        assert staff.request.get(f"/admin/chat_state/{model}/").status == 200

    # The chat that is open is the one that is handed over.
    customer.get_by_role("button", name="New chat").click()
    expect(replies(customer)).to_have_count(0)
    customer.get_by_role("button", name="Talk to a person").click()
    expect(customer.get_by_text("A person will answer you here.")).to_be_visible()
    expect(replies(customer)).to_have_count(0)
    staff.get_by_role("link", name="Inbox").click()
    staff.get_by_role("link", name="customer").click()
    staff.get_by_label("Reply to the customer").fill("Can I help?")
    staff.get_by_role("button", name="Send").click()
    expect(customer.locator("[data-from=staff]")).to_have_text(re.compile(r"Sam\s*Can I help"))

    # A form outlives its session, and then its CSRF token.
    for cookie, notice in [("sessionid", "You had been signed out"), ("csrftoken", "out of date")]:
        customer.context.clear_cookies(name=cookie)
        customer.get_by_role("button", name="Buy Stoneware cup").click()
        if cookie == "sessionid":
            customer.get_by_label("Username").wait_for()
            customer.context.clear_cookies(name="csrftoken")
            for _ in range(2):
                customer.get_by_label("Username").fill("customer")
                customer.get_by_label("Password").fill(demo.password("customer"))
                with customer.expect_navigation():
                    customer.get_by_role("button", name="Sign in").click()
        expect(customer.get_by_text(notice)).to_be_visible()
        expect(customer.locator("#orders li")).to_have_count(3)

    # Another account's agent can neither see nor ship the customer's orders.
    staff.goto("/")
    send(staff, "look_up_order 1003")
    expect(replies(staff).last).to_contain_text("There is no order 1003 on this account.")
    assert post(staff, "/orders/1003/ship/") == 404
