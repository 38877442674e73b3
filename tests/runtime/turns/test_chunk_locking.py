"""The row lock that a chunk's insert takes. SQLite needs none, since it has one writer at a time."""

import pytest
from django.db import connection, transaction

from agents_app.models import ChunkBatch, Submission
from agents_app.runtime.turns import starting
from tests.support.processes import until

pytestmark = pytest.mark.postgres


@pytest.fixture
def claimed(echo):
    submission = echo("c").submit_messages("Hello")
    with transaction.atomic():
        return starting.claim(submission.conversation_id).submission


def someone_waits_for_a_lock():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))")
        return cursor.fetchone()


def test_no_chunk_is_stored_once_a_cancel_has_read_the_log(echo, claimed, background):
    with transaction.atomic():
        assert echo("c").cancel_submission(claimed.submission_id)
        late = background(ChunkBatch.append, [(claimed.lease, 0, ['{"type":"start"}'])])
        until(lambda: late.done() or someone_waits_for_a_lock())
        waited = not late.done()
    assert (late.result(), claimed.chunk_bodies()) == (set(), [])
    assert not waited  # That would hold up the chunks of all other turns.


def test_a_heartbeat_keeps_no_chunk_from_being_stored(claimed, background):
    with transaction.atomic():
        assert Submission.objects.renew([claimed.lease_token]) == 1
        stored = background(ChunkBatch.append, [(claimed.lease, 0, ['{"type":"start"}'])])
        assert stored.result(30) == {claimed.pk}
