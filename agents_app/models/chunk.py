from collections.abc import Sequence
from functools import lru_cache

from django.db import connections, models

from agents_app.models import cursors, prepared, sql
from agents_app.models.base import PrimaryQuerySet, alias
from agents_app.models.leases import Lease
from agents_app.models.submission import Submission


class ChunkBatch(models.Model):
    """The chunks of a turn that one commit stored, a line each. Chunks are numbered from 0."""

    submission = models.ForeignKey(
        Submission, on_delete=models.CASCADE, related_name="chunks", db_index=False
    )
    end = models.PositiveIntegerField()  # The number of the chunk after this batch's last.
    lines = models.TextField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["submission", "end"], name="agents_chunks_stored_once")
        ]

    def __str__(self) -> str:
        return f"{self.submission_id} up to {self.end}"

    @classmethod
    def append(cls, batches: Sequence[tuple[Lease, int, list[str]]]) -> set[int]:
        """Store batches, each a turn's lease, the number of its first chunk, and the chunks.

        Returns the pks of the turns whose batch was stored. A turn is left out if its lease was lost, or if
        its row is locked, as during a takeover.
        """
        connection = connections[alias()]
        values: list[object] = []
        for lease, first, bodies in batches:
            values += prepared.adapted(lease.token, connection), first + len(bodies), "\n".join(bodies)
        statement = _append_statement(connection.alias, len(batches))
        # SQLite's rows are slow to fetch, and seldom needed. Repeating the statement does no harm.
        if connection.vendor == "sqlite" and cursors.execute(connection, statement, values) == len(batches):
            return {lease.pk for lease, _, _ in batches}
        return {pk for (pk,) in cursors.fetch(connection, statement + sql.RETURNING_TURN, values)}


@lru_cache(256)
def _append_statement(using: str, count: int) -> str:
    connection = connections[using]
    return sql.APPEND_CHUNKS.format(
        batches=sql.table("ChunkBatch", connection),
        turns=sql.table("Submission", connection),
        values=sql.values(count, 3),
        lock=sql.SKIP_UNFENCED if connection.features.has_select_for_update else "",
    )
