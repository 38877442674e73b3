import re
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from chat_state.models import Entry, Shard
from tests.chat_state.conftest import Blocking
from tests.chat_state.samples import HOUR, SlackApart, entry

SHARDS, ENTRIES = "/admin/chat_state/shard/", "/admin/chat_state/entry/"


def page(client, address):
    response = client.get(address)
    assert response.status_code == 200
    return response.text


def every_page(client):
    details = [f"{ENTRIES}{pk}/change/" for pk in Entry.objects.values_list("pk", flat=True)]
    details += [f"{SHARDS}{pk}/change/" for pk in Shard.objects.values_list("pk", flat=True)]
    return "".join(page(client, address) for address in [SHARDS, ENTRIES, *details])


def test_pages_show_state_as_text_and_no_secret(state, admin_client):
    state.set("slack:installation:T1", {"plain": "hush-1"})
    state.set("own-prefix:T1", {"botToken": "hush-2", "teamName": "Teashop"})
    state.set("chat:callback:hush-3", "https://example.com/hush-4", HOUR)
    state.set("thread-state:t:<i>", ["<script>", "nul\0 \ud83d", "\nxoxb-hush-5"], 2**60)
    state.append_to_list("msg-history:t:1", {"text": "an old word", "raw": {"response_url": "hush-6"}})
    state.enqueue("t:1", entry(1, text="waiting text, bot123456789:" + "hush-7" * 6), 5)
    state.subscribe("t:1")
    lock = state.acquire_lock("t:1", HOUR)

    html = every_page(admin_client)

    for shown in (
        "slack:installation:T1",
        "Teashop",
        "&lt;script&gt;",
        "t:&lt;i&gt;",
        "an old word",
        "waiting text",
    ):
        assert shown in html
    for hidden in ("hush", lock.token, "<script>", "<i>"):
        assert hidden not in html
    assert "0 entries" in page(admin_client, f"{ENTRIES}?q=callback:h")
    assert admin_client.get(f"{ENTRIES}?body__contains=hush").status_code == 400


def test_an_expiry_is_in_the_sites_time_zone_on_every_page(state, admin_client, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    state.set("k", 1, HOUR)
    Entry.objects.update(expires_at=4_102_444_800_000)  # 2100 begins in UTC.
    for address in (ENTRIES, f"{ENTRIES}{Entry.objects.get().pk}/change/"):
        assert "Jan. 1, 2100, 9 a.m." in page(admin_client, address)


def test_nothing_can_be_changed(state, admin_client):
    state.set("k", 1)
    for address, pk in ((SHARDS, Shard.objects.get().pk), (ENTRIES, Entry.objects.get().pk)):
        for action in ("add/", f"{pk}/change/", f"{pk}/delete/"):
            assert admin_client.post(address + action, {"post": "yes"}).status_code == 403
        assert admin_client.get(f"{address}no-such-id/change/").status_code == 302


def test_more_rows_take_no_more_queries(state, admin_client):
    def queries(threads):
        for thread in threads:
            state.subscribe(f"t:{thread}")
            state.append_to_list("list", thread)
            state.set(f"value-{thread}", 1)
        shard, items = Shard.objects.get(name="default"), Entry.objects.get(key="list")
        with CaptureQueriesContext(connection) as captured:
            for address in (SHARDS, ENTRIES, f"{SHARDS}{shard.pk}/change/", f"{ENTRIES}{items.pk}/change/"):
                page(admin_client, address)
        return len(captured)

    queries([0])  # It fills Django's cache of content types.
    assert queries([1]) == queries(range(2, 12))


@pytest.mark.django_db(databases="__all__")
def test_links_lead_to_the_rows_of_another_database(admin_client):
    Blocking(store=SlackApart).append_to_list("msg-history:slack:C1:1", "far away")
    assert "slack:C1" not in page(admin_client, SHARDS)
    html = page(admin_client, f"{SHARDS}?database=shards")
    for link in (rf"{SHARDS}[^/\"]+/change/", rf"{ENTRIES}\?", rf"{ENTRIES}[^/\"]+/change/"):
        html = page(admin_client, unescape(re.search(rf'href="({link}[^"]*)"', html)[1]))
    assert "far away" in html
