"""Input past a limit is refused, and what is costly to parse is refused unparsed."""

import json

import pytest
from django.utils.html import escape

from agents_app.exceptions import InvalidInput
from agents_app.live import markdown, widget
from agents_app.models import Source
from agents_app.runtime.conversations.client_history import Entry
from agents_app.runtime.execution import context
from agents_app.wire.messages import user_message
from agents_app.wire.text import count_values

LONG = "x" * 2000


@pytest.fixture
def small_limit(settings):
    return lambda: setattr(settings, "AGENTS", {**settings.AGENTS, "MAX_MESSAGE_BYTES": 1000})


def test_the_sites_own_calls_are_limited_in_size(echo, small_limit):
    agent = echo("c")
    small_limit()
    for call in (agent.submit_messages, agent.save_messages, agent.persist_messages, agent.broadcast):
        with pytest.raises(InvalidInput, match="the limit is 1,000"):
            call(LONG)
    with pytest.raises(InvalidInput, match="the limit is 1,000"):
        agent.broadcast({"text": LONG})
    with pytest.raises(InvalidInput, match="The metadata has"):
        agent.submit_messages("Hi", metadata=LONG)
    assert not agent.submissions.exists()
    with pytest.raises(InvalidInput, match="the limit is 1,000"):
        agent.save_messages(lambda history: LONG)
    assert agent.messages == []


def test_a_stored_message_that_is_over_the_limit_can_be_passed_back(echo, small_limit):
    agent = echo("c")
    agent.persist_messages(LONG)
    small_limit()
    agent.persist_messages([*agent.messages, "a note"])
    assert agent.save_messages([*agent.messages, "one"]).text == "re: one"
    assert agent.save_messages(lambda history: [*history, "two"]).text == "re: two"


@pytest.mark.parametrize("source", [Source.EMAIL, Source.MESSENGER])
def test_what_came_by_mail_or_messenger_has_room_for_its_attachments(echo, small_limit, source):
    small_limit()
    with context.running(context.Run(agent=echo("c"), kind="request", source=source)):
        assert echo("c").submit_messages(LONG).accepted


@pytest.mark.parametrize("padding", [0, 1, 2, 3, 2**18 - 5])
def test_values_are_counted_outside_strings_only(padding):
    text = json.dumps(["x" * padding + '\\",[{\\' * 3, {"a,": [1, 2]}, "\\"])
    assert count_values(text) == 7


@pytest.mark.parametrize(
    "text",
    [
        "[" * 199_000,
        "[" * 9_000,
        ("|a" * 250 + "\n" + "|-" * 250 + "\n" + "b\n" * 250 + "\n") * 100,
        f"[a]: /{'x' * 50_000}\n\n" + "[a] " * 20_000,
        ("> " * 90 + "a\n") + "b\n" * 50_000,
    ],
    ids=["brackets", "fewer brackets", "empty cells", "references", "quotes"],
)
def test_markdown_that_costs_far_more_than_its_length_is_shown_as_it_is(text):
    is_as_it_is = markdown.render(text) == f"<pre>{escape(text)}</pre>"
    assert is_as_it_is


def test_long_and_dense_markdown_is_rendered():
    section = "## Title\n\n- **One** [link](/a), `code`\n  - two\n\n" + "Some words, and more. " * 20 + "\n\n"
    assert markdown.render(section * 200).count("<h4>") == 200
    assert markdown.render("|a|b|c|\n|-|-|-|\n" + "|1|2|3|\n" * 500).count("<td>") == 1500


def test_a_page_of_messages_brings_only_so_much_html():
    reply = json.dumps({**user_message("x" * 90_000), "role": "assistant"})
    page, _ = widget.page([Entry(str(n), reply, False) for n in range(4)])
    assert ["html" in json.loads(message)["parts"][0] for message in page] == [False, False, True, True]
