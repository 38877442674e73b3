"""Any history opens, and can be sent back. Large files go by address."""

import json
from base64 import b64encode
from urllib.parse import urlsplit

import pytest

from agents_app.models import Conversation, Message
from tests.live.visitors import fresh, message, roles, texts
from tests.site.agents import Owned, ProbeChat, ProbeReporter

PHOTO = b"\x89PNG" + bytes(100_000)


def with_file(content=PHOTO, media_type="image/png", name="photo.png"):
    url = f"data:{media_type};base64,{b64encode(content).decode()}"
    file = {"type": "file", "mediaType": media_type, "filename": name, "url": url}
    return message("", parts=[{"type": "text", "text": "tokens=1"}, file])


def address_in(shown):
    return shown["parts"][-1]["url"]


def fetch(visitor, address):
    url = urlsplit(address)
    assert (url.scheme, url.netloc) == urlsplit(visitor.web.url)[:2]
    response = visitor.begin("GET", f"{url.path.removeprefix(f'{visitor.path}/')}?{url.query}")
    return response.status, response.read(), response.headers


@pytest.fixture
def agent():
    return ProbeChat(fresh())


def test_no_tab_is_sent_a_large_file_and_the_sender_is_relieved_of_it(visit, agent, start_web):
    web = start_web(LIVE_TURNS_IN_WEB=True)
    visitor = visit(agent, on=web)
    sender, other = visitor.tab(), visitor.tab()
    sender.turn(sent := with_file())
    other.end_of()
    assert len(json.dumps([sender.frames, other.frames])) < 20_000
    assert sender.snapshot == other.snapshot == visitor.get("get-messages").json
    assert fetch(visitor, address_in(sender.snapshot[0]))[:2] == (200, PHOTO)
    assert agent.messages[0] == sent
    web.kill()


def test_a_tools_large_file_streams_as_an_address_that_works_at_once(visit, gate):
    (agent := ProbeReporter(fresh())).set_state({"count": 1})
    tab = (visitor := visit(agent)).tab()
    tab.ask(message(f"tool=report {gate.prompt()}"))
    tab.reach(3)
    [file] = [chunk for chunk in tab.chunks if chunk["type"] == "file"]
    assert len(json.dumps(tab.frames)) < 20_000
    assert fetch(visitor, file["url"])[:2] == (200, bytes(2**21))
    gate.open()
    tab.end_of()
    tab.turn(message("", "assistant", id=agent.messages[-1]["id"], parts=[file]), message("tokens=1"))
    assert fetch(visitor, file["url"])[:2] == (200, bytes(2**21))


def test_an_address_that_is_sent_back_stands_for_its_file(visit, agent):
    tab = visit(agent).tab()
    tab.turn(sent := with_file())
    shown = tab.snapshot[0]
    tab.turn(shown, trigger="regenerate-message")
    tab.turn(edited := {**shown, "parts": [{"type": "text", "text": "tokens=2"}, shown["parts"][1]]})
    tab.turn(*tab.snapshot, {**shown, "id": "again"})
    assert [turn.action for turn in agent.submissions] == ["append", "regenerate", "edit", "append"]
    assert agent.messages[0]["parts"] == [edited["parts"][0], sent["parts"][1]]
    assert agent.messages[2]["parts"] == sent["parts"]

    elsewhere = visit(ProbeChat(fresh())).tab()
    assert "no longer stored" in elsewhere.turn(shown)["body"]


def test_a_file_is_for_those_who_may_read(visit, new_user):
    agent = Owned.create(fresh(), owner=(owner := new_user()))
    agent.persist_messages(sent := with_file())
    by_cookie, nobody = address_in(visit(agent, owner).tab().greeting[0]), visit(agent)
    askers = [visit(agent, owner), visit(agent, new_user()), nobody]
    assert [fetch(asker, by_cookie)[0] for asker in askers] == [200, 403, 403]

    # An <img> sends no header, so a token's client gets an address that is enough, and good for nothing else.
    token = agent.issue_token(owner)
    by_token = address_in(visit(agent, token=token).tab().greeting[0])
    assert by_token == address_in(visit(agent, token=token).get("get-messages").json[0])
    assert fetch(nobody, by_token)[:2] == (200, PHOTO)
    key = by_token.partition("key=")[2].partition("&")[0]
    assert [nobody.get(f"get-messages?{name}={key}").status for name in ("key", "token")] == [403, 403]

    agent.persist_messages({**sent, "metadata": {"internal": True}})
    assert fetch(nobody, by_token)[0] == 404
    owner.set_password("second")
    owner.save()
    assert fetch(nobody, by_token)[0] == 403


def test_a_file_is_never_a_page_of_the_site(visit, agent):
    kinds = ["image/png", "image/svg+xml", "text/html"]
    agent.persist_messages([with_file(media_type=kind, name='a"\r\nb') for kind in kinds])
    visitor = visit(agent)
    served = [fetch(visitor, address_in(shown))[2] for shown in visitor.get("get-messages").json]
    assert [(h["Content-Type"], h["Content-Disposition"].split(";")[0]) for h in served] == [
        ("image/png", "inline"),
        *[("application/octet-stream", "attachment")] * 2,
    ]
    assert {(h["X-Content-Type-Options"], h["Content-Security-Policy"]) for h in served} == {
        ("nosniff", "sandbox")
    }


def test_a_file_can_be_fetched_while_its_message_waits(visit, agent, gate):
    visitor = visit(agent)
    tab = visitor.tab()
    tab.ask(gate.prompt())
    tab.reach(3)
    tab.ask(with_file())
    tab.probe()
    assert fetch(visitor, address_in(visitor.get("get-messages").json[-1]))[:2] == (200, PHOTO)


def test_of_a_history_too_long_to_send_back_a_client_gets_the_newest_part(visit, agent, other_web):
    agent.persist_messages([message(f"{n} " + '"' * 10_000, "assistant") for n in range(40)])
    visitor, stored = visit(agent, on=other_web), agent.messages
    notice, *newest = visitor.tab().greeting
    assert (notice["role"], newest) == ("system", stored[-len(newest) :])
    assert visitor.get("get-messages").json == [notice, *newest]
    while earlier := visitor.get(f"get-messages?before={newest[0]['id']}").json:
        newest = earlier + newest
    assert newest == stored
    assert visitor.get("get-messages?widget=1").json["older"]

    # To regenerate the first reply that it has, a client sends what precedes that. It must not cut the rest.
    assert visitor.tab().turn(notice, trigger="regenerate-message")["outcome"] == "skipped"
    tab = visit(agent).tab()
    assert tab.greeting == stored


@pytest.mark.parametrize("query", ["", "widget=1"])
def test_a_message_too_large_for_a_frame_is_cut_short_and_has_an_address(visit, agent, other_web, query):
    agent.persist_messages("Hello")
    Message.objects.create(
        conversation=Conversation.objects.at(agent._address).get(),
        message_id=(huge := message("tokens=1 " + "é" * 600_000))["id"],
        role="user",
        typed=True,
        data=huge,
    )
    visitor = visit(agent, on=other_web)
    tab = visitor.tab(query=query)
    assert len(json.dumps(tab.greeting, ensure_ascii=False)) < 50_000
    assert texts(tab.greeting)[1].startswith("tokens=1 éé")
    if not query:
        assert json.loads(fetch(visitor, address_in(tab.greeting[1]))[1]) == huge
    tab.turn(*tab.greeting, trigger="regenerate-message")
    assert (roles(agent.messages), agent.messages[1]) == ("uua", huge)
