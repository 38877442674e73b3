"""One scheduled prompt for many conversations."""

from django.db import connection

from agents_app.models import Conversation, Submission
from agents_app.runtime.turns import submitting


def test_the_statement_does_not_grow_with_the_conversations(db):
    def longest_statement(pks):
        def noting(execute, sql, *arguments):
            lengths.append(len(sql))
            return execute(sql, *arguments)

        lengths = []
        with connection.execute_wrapper(noting):
            submitting.submit_to_all(pks, "Sum up.", idempotency_key="today")
        return max(lengths)

    rows = (Conversation(agent="a", name=str(n), tenant=f"t{n % 2}") for n in range(20))
    pks = [row.pk for row in Conversation.objects.bulk_create(rows)]
    assert longest_statement(pks[:2]) == longest_statement(pks)
    assert sorted(Submission.objects.values_list("conversation", flat=True)) == pks
    assert len(set(Submission.objects.values_list("conversation__tenant", "share"))) == 2
    assert len(set(Submission.objects.values_list("share"))) == 2
