"""Compiled queries do what the ORM does, and PostgreSQL's prepared statements never get in a turn's way."""

import gc
import weakref
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connection, connections
from django.db.models import F, Value
from django.db.models.functions import Concat
from django.utils import timezone

from agents_app.models import Conversation, Message, Source, Status, Submission, Usage, prepared
from agents_app.models.base import from_now
from agents_app.models.submission import turns_named
from agents_app.runtime.process import db, db_connections
from tests.support.runner import on_runner_loop, texts

TEXTS = ["plain", "", "100%", "%s", "%%", "%(name)s", "it's", "back\\slash", "? $1", "naïve 🙂"]


@pytest.fixture
def conversation(db):
    return Conversation.objects.create(agent="a", name="c")


def turn(conversation, name, **fields):
    return Submission(conversation=conversation, submission_id=name, request_id=name, **fields)


@pytest.fixture
def turns(conversation):
    return Submission.objects.bulk_create(
        turn(conversation, text, metadata={text: None} if text else None, lease_token=uuid4())
        for text in TEXTS
    )


def columns(row, *apart_from):
    names = (field.attname for field in row._meta.concrete_fields)
    return {name: getattr(row, name) for name in names if name not in apart_from}


def test_select_takes_every_kind_of_argument(conversation, turns):
    def build(value, *, lookup):
        return Submission.objects.filter(**{lookup: value}).order_by("pk")

    select = prepared.select(build)
    for lookup, value, count in [
        *(("request_id", text, 1) for text in TEXTS),
        *(("request_id__in", TEXTS[:length], length) for length in range(6)),
        ("request_id__in", ["%s", None, "%s"], 1),
        ("pk__gt", turns[-3].pk, 2),
        ("lease_token", turns[0].lease_token, 1),
        ("conversation", conversation, len(TEXTS)),
        ("created_at__lte", timezone.now(), len(TEXTS)),
        ("created_at__lte", timezone.now() - timedelta(minutes=5), 0),
    ]:
        found = [columns(row) for row in select(value, lookup=lookup)]
        assert found == [columns(row) for row in build(value, lookup=lookup)]
        assert len(found) == count


@pytest.mark.parametrize("text", TEXTS)
def test_select_spells_constants_out(conversation, turns, text):
    def build(pk):
        rows = Submission.objects.filter(conversation=pk, request_id=text, finished_at=None, typed=False)
        rows = rows.filter(status=Status.PENDING, request_id__contains=text, claimable_at__lt=from_now(60))
        return rows.values_list("metadata", "created_at", "lease_token", "typed", Value(text))

    assert prepared.select(build)(conversation.pk) == [build(conversation.pk).get()]


def test_a_compiled_query_does_not_keep_its_first_threads_connection(background):
    select = prepared.select(lambda pk: Submission.objects.filter(pk=pk))

    def first_use():
        select(1)
        used = connections["default"]
        used.close()
        del connections["default"]
        return weakref.ref(used)

    used = background(first_use).result()
    gc.collect()
    assert used() is None


def test_update_writes_what_the_orm_writes(turns):
    ours, theirs, *others = turns
    untouched = list(Submission.objects.values().filter(pk__in=[row.pk for row in others]))
    for text in TEXTS:
        fields = {
            "error": text,
            "traceback": Concat(Value(text), Value("%"), output_field=Submission._meta.get_field("error")),
            "reply": {text: ["\0", None]},
            "metadata": None,
            "source": Source.CLIENT,
            "typed": True,
            "claims": F("claims") + 1,
            "started_at": timezone.now(),
        }
        where = {"request_id": ours.request_id, "finished_at": None, "lease_token": ours.lease_token}
        assert prepared.update(Submission, where, **fields) == 1
        Submission.objects.filter(pk=theirs.pk).update(**fields)
        first, second = Submission.objects.filter(pk__in=[ours.pk, theirs.pk]).values(*fields)
        assert first == second
    assert prepared.update(Submission, {"id": ours.pk, "lease_token": None}, error="held") == 0
    assert list(Submission.objects.values().filter(pk__in=[row.pk for row in others])) == untouched


def test_new_gives_the_row_that_the_model_would(conversation):
    given = {"conversation_id": conversation.pk, "created_at": timezone.now()}
    rows = [prepared.new(Submission, submission_id=name, request_id=name, **given) for name in "ab"]
    assert rows[0].messages is not rows[1].messages
    assert (rows[0].pk, rows[0]._state.adding) == (None, True)
    prepared.insert(rows[0])
    rows[1].save()
    usual = Submission.objects.create(submission_id="c", request_id="c", **given)
    own = ("id", "submission_id", "request_id", "claimable_at")
    assert [columns(row, *own) for row in rows] == [columns(usual, *own)] * 2
    with pytest.raises(TypeError, match="'conversation'"):
        prepared.new(Submission, conversation=conversation)


def test_insert_gives_one_row_its_key_and_its_defaults(conversation):
    fields = {"error": "%s 100%", "body": {"%": None}, "metadata": None, "created_at": timezone.now()}
    ours, theirs = turn(conversation, "ours", **fields), turn(conversation, "theirs", **fields)
    prepared.insert(ours)
    theirs.save()
    stored = Submission.objects.get(request_id="ours")
    assert columns(ours) == columns(stored)
    different = ("id", "submission_id", "request_id", "claimable_at")
    assert columns(stored, *different) == columns(Submission.objects.get(pk=theirs.pk), *different)
    assert abs(stored.claimable_at - theirs.claimable_at) < timedelta(minutes=5)


def test_insert_keeps_the_order_of_several_rows(conversation):
    prepared.insert(*(Message(conversation=conversation, message_id=t, role="user", data=[t]) for t in TEXTS))
    stored = conversation.messages.order_by("pk").values_list("message_id", "data")
    assert list(stored) == [(text, [text]) for text in TEXTS]


def test_insert_can_ignore_a_conflict(conversation):
    request_id = uuid4()
    for cost in (Decimal("0.000000001"), None):
        row = Usage(conversation=conversation, request_id=request_id, cost=cost)
        prepared.insert(row, ignore_conflicts=True)
    assert Usage.objects.get().cost == Decimal("0.000000001")


@pytest.mark.postgres
def test_a_runner_carries_on_when_a_migration_changes_a_columns_type(echo, background):
    def resize(length):
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER TABLE agents_app_submission ALTER status TYPE varchar({length})")

    def read_across_the_change():
        """In one step, so that one of the runner's connections is sure to hold the old plan."""
        tries.append(turns_named(waiting.conversation_id, waiting.request_id, field="request_id"))
        if len(tries) == 1:
            background(resize, 17).result()
        return turns_named(waiting.conversation_id, waiting.request_id, field="request_id")

    agent, tries = echo("c"), []
    agent.save_messages("before")
    waiting = agent.submit_messages("after")
    try:
        assert on_runner_loop(lambda: db.read(read_across_the_change)) == [waiting]
        assert len(tries) == 2
        assert waiting.wait().status == "completed"
    finally:
        resize(16)
    assert texts(agent) == ["before", "re: before", "after", "re: after"]


def prepares_statements():
    db_connections.connect_directly()
    for _ in range(2):
        Conversation.objects.pk_at(("a", "c"))
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_prepared_statements")
        return cursor.fetchone()[0] > 0


@pytest.mark.postgres
def test_a_runner_prepares_statements_on_a_session_of_its_own(background):
    assert background(prepares_statements).result()


@pytest.mark.postgres
def test_a_runner_prepares_nothing_behind_a_pooler(background, monkeypatch):
    monkeypatch.setattr("psycopg.ConnectionInfo.backend_pid", -1)  # A pooler greets with an id of its own.
    assert not background(prepares_statements).result()
