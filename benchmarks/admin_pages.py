"""How long each admin page takes, with MESSAGES (1,000,000) in the database.

Real work makes one row of each kind, and SQL copies it over the past 30 days.
"""

import os
import time
from statistics import median

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import models
from tests.admin.shop import Hooked, listing, mail, page, run

MESSAGES = int(os.environ.get("MESSAGES", 1_000_000))
TURNS, CONVERSATIONS = MESSAGES // 2, MESSAGES // 20
MONTH = 30 * 86400
REPEATS = 5


def copy(row, count, **columns):
    """`columns` are SQL, in terms of `n`. Times are spread evenly, in the order of `n`."""
    postgres, age = connection.vendor == "postgresql", f"(({count} - n) * {MONTH / count})"
    when = f"now() - {age} * interval '1 s'" if postgres else f"datetime('now', -{age} || ' seconds')"
    for field in row._meta.concrete_fields:
        if field.name in ("created_at", "started_at", "finished_at", "received_at", "updated_at"):
            columns[field.column] = when
        elif not field.primary_key:
            columns.setdefault(field.column, f'"{field.column}"')
    table, names = row._meta.db_table, ", ".join(f'"{name}"' for name in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < {count}) "
            f"INSERT INTO {table} ({names}) SELECT {', '.join(columns.values())} "
            f"FROM series CROSS JOIN {table} WHERE id = {row.pk}"
        )


def fill(agent):
    letter = mail(agent, "<wanted@example.org>", text="Where is it?")
    agent.submit_messages("refund it")
    run()
    turn, call = agent.submissions.first(), agent.approvals.get()
    agent.answer_approval(call.call_id, True, user=agent.owner)
    run()
    schedule = agent.schedule("0 9 * * *", "note")
    people = {"username": "'user' || n", "email": "'user' || n || '@example.org'", "last_name": "'Name' || n"}
    last_user = type(agent.owner).objects.latest("pk").pk
    copy(agent.owner, CONVERSATIONS, **people)
    copy(turn.conversation, CONVERSATIONS, name="'customer-' || n", owner_id=f"{last_user} + n")
    first = turn.conversation_id  # It gets one row in twenty, so it is very long.
    parts = {"conversation_id": f"{first} + CASE WHEN n % 20 = 0 THEN 0 ELSE 1 + n % {CONVERSATIONS} END"}
    ended = {**parts, "status": "CASE WHEN n % 101 = 0 THEN 'error' ELSE 'completed' END"}
    keys = {"idempotency_key": "'evt_' || n", "origin_fiber": "NULL"}
    last_turn = models.Submission.objects.latest("pk").pk
    of_turn = {**parts, "submission_id": f"{last_turn} + n"}
    uuid = "md5(n::text)::uuid" if connection.vendor == "postgresql" else "printf('%032x', n)"
    ids = {"submission_id": "'t' || n", "request_id": "'t' || n", "reply_id": "'m' || n"}
    ids["delivery_id"] = "CASE WHEN n % 10 = 0 THEN 'd-' || n END"
    said = "replace({}, 'refund it', 'Where is parcel ' || n || ', please?')".format
    copy(turn, TURNS, **ended, **keys, **ids, messages=said("messages"))
    history = turn.conversation.messages
    copy(history.earliest("pk"), TURNS, **parts, message_id="'u' || n", data=said("data"))
    copy(history.latest("pk"), MESSAGES - TURNS, **parts, message_id="'m' || n")
    copy(turn.usage.first(), TURNS, **of_turn, request_id=uuid, cost="0.002")
    copy(call, TURNS // 10, **of_turn, call_id="'c' || n", needs_approval="n % 10 = 0")
    delivery = agent.fibers.filter(kind="delivery").first()
    fibers = {"fiber_id": "'f' || n", "kind": "CASE WHEN n % 3 = 0 THEN kind ELSE 'queue' END"}
    copy(delivery, TURNS // 5, **ended, **keys, **fibers)
    copy(letter, TURNS // 20, **parts, key="'k' || n")
    copy(schedule, CONVERSATIONS, **parts, key="'k' || n", schedule_id="'s' || n")
    for _ in range(20):
        agent.submit_messages("Waiting")
    return turn, call, delivery, letter, schedule


@pytest.mark.timeout(3600)
def test_pages(db, admin_client, admin_user, settings):
    settings.AGENTS = {**settings.AGENTS, "MAIL_DOMAIN": "in.example.com"}
    turn, call, delivery, letter, schedule = fill(Hooked.create("long", owner=admin_user))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    conversations, turns = listing(models.Conversation), listing(models.Submission)
    pages = {
        "Overview, a day": listing(models.Overview),
        "Overview, a week": f"{listing(models.Overview)}?period=week",
        "Conversations": conversations,
        "Conversations, search": f"{conversations}?q=mer-123",
        "Conversations, by address": f"{conversations}?q={Hooked.slug}/customer-123",
        "Conversations, by customer": f"{conversations}?q=Name1234",
        "Conversations, by mail": f"{conversations}?q=user1234@example.org",
        "Conversations, by phrase": f"{conversations}?q=parcel 1234, please",
        "A conversation": page(models.Conversation.objects.get(name="customer-2")),
        "The longest conversation": page(turn.conversation),
        "Submissions": turns,
        "Submissions, failed": f"{turns}?status=error",
        "Submissions, open": f"{turns}?status=open",
        "Submissions, a rare source": f"{turns}?source__exact=messenger",
        "Submissions, by event id": f"{turns}?q=evt_123",
        "Submissions, by Message-ID": f"{turns}?q=wanted@example.org",
        "Submissions, by delivery id": f"{turns}?q=d-1230",
        "Submissions, by customer": f"{turns}?q=Name1234",
        "Submissions, by phrase": f"{turns}?q=parcel 1234, please",
        "Submissions, a common phrase": f"{turns}?q=where is parcel",
        "Submissions, no match": f"{turns}?q=broken kettle",
        "Submissions, no match, Greek": f"{turns}?q=χαλασμένος",
        "Submissions, of the longest": f"{turns}?q=long",
        "A submission": page(turn),
        "Approvals, open": listing(models.Approval),
        "Approvals, answered": f"{listing(models.Approval)}?status=all",
        "An approval": page(call, model=models.Approval),
        "Fibers": listing(models.Fiber),
        "A fiber": page(delivery),
        "Schedules": listing(models.Schedule),
        "A schedule": page(schedule),
        "Received emails": listing(models.ReceivedEmail),
        "A received email": page(letter),
        "Outgoing emails": listing(models.OutgoingEmail),
        "Outgoing emails, by address": f"{listing(models.OutgoingEmail)}?q=nobody@example.org",
        "An outgoing email": page(delivery, model=models.OutgoingEmail),
        "Usage, a week": listing(models.Usage),
        "Usage, all": f"{listing(models.Usage)}?days=all",
    }
    print(f"\n{models.Message.objects.count():,} messages on {connection.vendor}. Medians of {REPEATS}.")
    print(f"{'':30}{'ms':>8}{'CPU ms':>8}{'queries':>9}")
    for name, address in pages.items():
        samples = []
        for _ in range(REPEATS):
            began, used = time.perf_counter(), time.process_time()
            with CaptureQueriesContext(connection) as queries:
                response = admin_client.get(address)
            samples.append((time.perf_counter() - began, time.process_time() - used))
        assert response.status_code == 200
        assert ", by " not in name or "nobody" in address or response.context["cl"].result_count
        wall, cpu = (median(column) * 1000 for column in zip(*samples, strict=True))
        print(f"{name:30}{wall:8.0f}{cpu:8.0f}{len(queries):9}")
    print(f"CPU is this process's alone. The machine's load average was {os.getloadavg()[0]:.1f}.")
