"""The widget's main paths in Firefox. Only `make test-firefox`, and so the matrix, collects this file."""

import pytest

from tests.browser.firefox import ENTER, start_firefox
from tests.browser.test_content import DOCUMENT, PIXEL, reply
from tests.browser.test_trouble import ADD_STYLES, HERE
from tests.browser.widget import tokens
from tests.site.agents import Staffed


@pytest.fixture
def firefox(tmp_path):
    with start_firefox(tmp_path) as firefox:
        yield firefox


def test_the_widget(firefox, web, customer, tmp_path):
    def send(text):
        firefox.click(".ac-input")
        firefox.type(text + ENTER)

    def wait_for_reply(count):
        firefox.wait_for("[data-status=idle] .ac-markdown", tokens(count))

    agent = Staffed.create("one", owner=customer)
    firefox.set_cookie("sessionid", customer.cookie)
    firefox.open(page := f"{web.url}/chat/staffed/one")
    firefox.wait_for(".ac-empty", "How can we help?")

    (picture := tmp_path / "dot.png").write_bytes(PIXEL)
    firefox.choose_file(".ac-picker", picture)
    send("tokens=8 gap_ms=20")
    wait_for_reply(8)
    firefox.wait_for(".ac-file canvas")

    # A reload in mid-reply replays it and keeps the draft, and Stop keeps what came.
    send("tokens=5000 gap_ms=50")
    firefox.wait_for("[aria-busy=true] .ac-markdown", "t3@")
    firefox.type("tokens=5 ")
    firefox.open(page)
    firefox.wait_for("[aria-busy=true] .ac-markdown", "^t0@.* t20@")
    firefox.wait_for(".ac-status", "Replying…")
    firefox.click(".ac-stop")
    firefox.wait_for(".ac-outcome", "Stopped.")
    send("finish=length")
    firefox.wait_for(".ac-outcome", "cut short")
    assert firefox.texts("[data-from=you] .ac-text")[-1] == "tokens=5 finish=length"
    firefox.click("[data-state=cut-short] .ac-retry")
    firefox.wait_for("[data-status=idle] .ac-markdown + .ac-markdown", tokens(5))

    firefox.call("() => document.querySelector('agent-chat').registerTool('locate', () => 'here')")
    send("tool=locate tokens=2")
    wait_for_reply(2)
    assert agent.messages[-1]["parts"][1]["output"] == "here"

    agent.persist_messages(reply(DOCUMENT))
    send("tool=deploy tokens=3")
    firefox.wait_for("[data-status=idle] [data-state=asking]", "staging")
    firefox.hover(".ac-deny")
    styles = f"() => ({(HERE / 'computed-styles.js').read_text()})(document.querySelector('agent-chat'))"
    before = firefox.call(styles)
    firefox.call(ADD_STYLES, (HERE / "site.css").read_text())
    assert [name for name, value in firefox.call(styles).items() if before.get(name) != value] == []
    firefox.click(".ac-approve")
    wait_for_reply(3)
    firefox.wait_for(".ac-call", "Approved by you.")

    agent.delete()
    firefox.wait_for(".ac-notice-text", "it may have been deleted")
    assert (firefox.texts(".ac-message"), firefox.errors) == ([], [])
