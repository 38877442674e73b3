from collections.abc import Sequence
from functools import lru_cache
from uuid import UUID

from django.db import connections, models

from agents_app.models import prepared, sql
from agents_app.models.base import PrimaryQuerySet, alias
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
    def append(cls, batches: Sequence[tuple[UUID, int, list[str]]]) -> set[int]:
        """Store batches, each a lease token, the number of its first chunk, and the chunks.

        Returns the pks of the turns whose batch was stored. A turn is left out if its lease was lost, or if
        its row is locked, as during a takeover.
        """
        values: list[object] = []
        for token, first, bodies in batches:
            values += token, first + len(bodies), "\n".join(bodies)
        return {pk for (pk,) in prepared.fetch(_append_statement(alias(), len(batches)), values)}


@lru_cache(256)
def _append_statement(using: str, count: int) -> str:
    connection = connections[using]
    return sql.APPEND_CHUNKS.format(
        batches=sql.table("ChunkBatch", connection),
        turns=sql.table("Submission", connection),
        values=", ".join(["(%s, %s, %s)"] * count),
        lock=sql.SKIP_UNFENCED if connection.features.has_select_for_update else "",
    )
