"""What the model is shown of other people's messages: those replied to, forwarded, or earlier in a thread."""

import pytest

from agents_app.wire.messages import text_of
from chat_state.bridge import platforms
from tests.messengers.agents import Mynah
from tests.messengers.conftest import settle
from tests.messengers.standins import slack as slacks
from tests.messengers.standins.telegram import ANONYMOUS, BOB, BOT, GROUP, TOPIC

pytestmark = pytest.mark.usefixtures("serving")

PICTURE = {"url_private": "https://files.slack.com/files-pri/a.png", "mimetype": "image/png", "name": "a.png"}


def prompts(thread_id):
    settle()
    return [each for each in Mynah("default").for_thread(thread_id).messages if each["role"] == "user"]


def files(message):
    return [part["filename"] for part in message["parts"] if part["type"] == "file"]


def earlier(sender, **content):
    return {"message_id": 900, "date": 1, "chat": {"id": 7, "type": "private"}, "from": sender, **content}


def test_telegram_replies_and_forwards_are_shown_as_quotes(send, telegram):
    telegram.files["a"] = b"%PDF"
    document = {"file_id": "a", "file_name": "a.pdf"}
    channel = {"type": "channel", "chat": {"id": -9, "type": "channel", "title": "News"}}
    cases = {
        "why?\n\n[In reply to Bob]\n> one\n> two": {"reply_to_message": earlier(BOB, text="one\ntwo")},
        "why?\n\n[In reply to you]\n> two": {
            "reply_to_message": earlier(BOT, text="one two"),
            "quote": {"text": "two", "position": 4},
        },
        "why?\n\n[In reply to News]\n> up": {"external_reply": {"origin": channel}, "quote": {"text": "up"}},
        "[Forwarded from Bob]\n> why?": {"forward_origin": {"type": "user", "sender_user": BOB}},
        "[Forwarded from C D]\n> why?": {
            "forward_origin": {"type": "hidden_user", "sender_user_name": "C\nD"}
        },
        "why?\n\n[In reply to Bob]": {"reply_to_message": earlier(BOB, document=document)},
    }
    for chat, fields in enumerate(cases.values(), 1):
        send(telegram.message("why?", chat=chat, **fields))
    shown = [prompts(f"telegram:{chat}")[0] for chat in range(1, len(cases) + 1)]
    assert [text_of(each) for each in shown] == list(cases)
    assert files(shown[-1]) == ["a.pdf"]


def test_an_anonymous_admin_is_answered_under_the_groups_name(send, telegram):
    group = {"id": GROUP, "type": "supergroup", "title": "Tea club"}
    # Each message of a topic that is no reply has the topic's creation as its `reply_to_message`.
    topic = {"message_thread_id": TOPIC, "is_topic_message": True}
    topic["reply_to_message"] = earlier(BOB, forum_topic_created={"name": "Oolong"})
    as_group = {"sender": ANONYMOUS, "sender_chat": group, "author_signature": "Chair"}
    send(telegram.message("@mynah_bot hi", chat=GROUP, **as_group, **topic))
    [asked] = prompts(f"telegram:{GROUP}:{TOPIC}")
    assert text_of(asked) == "Tea club (Chair): @mynah_bot hi"
    assert asked["metadata"]["authors"] == [{"id": f"chat:{GROUP}", "name": "Tea club (Chair)"}]


def test_a_message_forwarded_on_slack_is_shown_with_its_author_and_files(send, slack):
    slack.files["a.png"] = b"\x89PNG"
    shared = {"is_share": True, "is_msg_unfurl": True, "from_url": "https://x.slack.com/archives/C2/p1"}
    shared.update(author_name="Bob", text="2*3 &lt; 7, <@UANN>", files=[PICTURE])
    preview = {"from_url": "https://x.example", "text": "A web page's summary"}
    send(slack.message("", attachments=[shared, preview]))
    [asked] = prompts("slack:D1:")
    assert (text_of(asked), files(asked)) == ("[Forwarded from Bob]\n> 2*3 < 7, @Ann Lee", ["a.png"])
    send(slack.message("", channel="C1", attachments=[{**shared, "text": "<@UBOT> someone else called it"}]))
    assert prompts(f"slack:C1:{slack.events[-1]['ts']}") == []


def test_a_bot_called_into_a_slack_thread_is_shown_once_how_it_began(send, slack):
    slack.files["a.png"], root = b"\x89PNG", slack.ts()
    slack.faults["conversations.replies"].append(slacks.refusal("internal_error"))
    send(slack.message("The till is down.", channel="C1", ts=root, user="UBOB", files=[PICTURE]))
    send(slack.message("Since noon.", channel="C1", thread_ts=root))
    call, later = (slack.message(text, channel="C1", thread_ts=root) for text in ("<@UBOT> why?", "Well?"))
    send(call)
    settle()
    send(later)
    first, second = prompts(f"slack:C1:{root}")
    assert text_of(first) == (
        "[Earlier in this thread]\n> Bob: The till is down.\n> Ann Lee: Since noon.\n\nAnn Lee: @mynah why?"
    )
    assert (files(first), text_of(second)) == (["a.png"], "Ann Lee: Well?")
    assert first["metadata"]["authors"] == [{"id": "UANN", "name": "Ann Lee"}]


def test_a_thread_that_is_too_long_or_may_not_be_read_does_not_cost_the_message(send, slack, monkeypatch):
    monkeypatch.setattr(platforms.Slack, "EARLIER_MESSAGES", 1)
    slack.faults["conversations.replies"].append(slacks.refusal("missing_scope"))
    for channel in ("C2", "C1"):
        slack.message("one", channel=channel, ts="1.0")
        slack.message("two", channel=channel, thread_ts="1.0")
        send(slack.message("<@UBOT> hi", channel=channel, thread_ts="1.0"))
        settle()
    assert [text_of(prompts(f"slack:{channel}:1.0")[0]) for channel in ("C1", "C2")] == [
        "[Earlier in this thread]\n> Ann Lee: one\n[Some later messages are left out]\n\nAnn Lee: @mynah hi",
        "Ann Lee: @mynah hi",
    ]
    assert len(slack.called("conversations.replies")) == 2
