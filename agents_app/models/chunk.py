from collections.abc import Sequence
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
        connection, token_field = connections[alias()], Submission._meta.get_field("lease_token")
        statement = sql.APPEND_CHUNKS.format(
            batches=connection.ops.quote_name(cls._meta.db_table),
            turns=connection.ops.quote_name(Submission._meta.db_table),
            values=", ".join(["(%s, %s, %s)"] * len(batches)),
            lock=sql.SKIP_UNFENCED if connection.features.has_select_for_update else "",
        )
        parameters: list[str | int] = []
        for token, first, bodies in batches:
            parameters += (
                token_field.get_db_prep_value(token, connection),
                first + len(bodies),
                "\n".join(bodies),
            )
        with prepared.cursor_of(connection) as cursor:
            cursor.execute(statement, parameters)
            return {pk for (pk,) in cursor.fetchall()}
