"""Clients get stored files by address, from a real server."""

import json

from django.contrib.auth.models import Permission
from django.urls import reverse

from agents_app.models import Message, StoredFile
from agents_app.testing import drain
from tests.files.samples import PHOTO, tables_holding, with_file
from tests.live.test_large_histories import address_in, fetch
from tests.live.visitors import Visitor, message
from tests.site.agents import Owned, ProbeChat, ProbeReporter
from tests.support.processes import until


def test_sockets_and_use_chat(bucket, deployment, mock_llm, django_user_model):
    deployment.agents.update(MODEL=mock_llm, STORAGE="bucket")
    if deployment.redis:
        deployment.worker()
    web = deployment.web()
    (agent := ProbeReporter("c")).set_state({"count": 1})
    tab = (visitor := Visitor(web, agent, None, None)).tab()

    tab.turn(sent := with_file(text="tool=report"))
    until(lambda: not StoredFile.objects.exclude(content=None).exists(), "the uploads")
    assert (bucket.contents, tables_holding(PHOTO)) == ([bytes(2**21), PHOTO], set())
    [streamed] = [chunk["url"] for chunk in tab.chunks if chunk["type"] == "file"]
    assert fetch(visitor, streamed)[:2] == (200, bytes(2**21))
    shown = tab.snapshot[0]
    assert fetch(visitor, address_in(shown))[:2] == (200, PHOTO)
    assert "agents-file:" not in json.dumps(tab.frames)

    # `useChat` keeps what it uploaded, and the React client what it was given. Neither is an edit.
    tab.turn(shown, trigger="regenerate-message")
    events = visitor.post("chat", {"messages": [sent], "trigger": "regenerate-message"}).text.split("\n\n")
    tab.turn(*visitor.get("get-messages").json, {**shown, "id": "again"})
    assert [turn.action for turn in agent.submissions] == ["append", "regenerate", "regenerate", "append"]
    [event] = [json.loads(each.removeprefix("data: ")) for each in events if '"type":"file"' in each]
    inspected = visitor.get(f"submissions/{agent.submissions[2].submission_id}").json["message"]
    assert event["url"] in [part.get("url") for part in inspected["parts"]]
    assert fetch(visitor, event["url"])[:2] == (200, bytes(2**21))

    elsewhere = Visitor(web, ProbeChat("other"), None, None)
    assert "no longer stored" in elsewhere.tab().turn(shown)["body"]
    assert "data: URL" in elsewhere.tab().turn(message("", parts=agent.messages[0]["parts"]))["body"]
    assert elsewhere.get(f"get-message-file?{address_in(shown).partition('?')[2]}").status == 404

    owner, stranger = map(django_user_model.objects.create_user, ["owner", "stranger"])
    (owned := Owned.create("c", owner=owner)).persist_messages(with_file(b"<p>", "text/html"))
    askers = [Visitor(web, owned, user, None) for user in (owner, stranger, None)]
    answers = [fetch(asker, address_in(askers[0].get("get-messages").json[0])) for asker in askers]
    assert [status for status, _, _ in answers] == [200, 403, 403]
    assert answers[0][2]["Content-Type"] == "application/octet-stream"
    for each in (visitor, elsewhere, *askers):
        each.leave()
    drain()


def only_acme(request):
    return ["acme"]


def test_the_admin_serves_only_its_tenants_files(bucket, db, settings, client, django_user_model):
    settings.AGENTS = {**settings.AGENTS, "ADMIN_TENANTS": f"{__name__}.only_acme"}
    client.force_login(staff := django_user_model.objects.create_user("staff", is_staff=True))
    staff.user_permissions.add(Permission.objects.get(codename="view_conversation"))
    for tenant in ("acme", "other"):
        Owned.create(tenant, tenant=tenant).persist_messages(with_file())
    drain()
    rows = list(Message.objects.order_by("pk"))
    own, foreign = (
        reverse("admin:agents_app_conversation_file", args=[row.conversation_id, row.pk, 1]) for row in rows
    )
    assert (
        own
        in client.get(reverse("admin:agents_app_conversation_change", args=[rows[0].conversation_id])).text
    )
    assert (client.get(own).content, client.get(foreign).status_code) == (PHOTO, 404)
