"""All of the SQL that is written by hand, each piece with why the ORM will not do."""

from typing import Any

from django.apps import apps
from django.db.models import BigIntegerField, BooleanField, Func, TextField

START_LANE = "start"

# The token is a unique column, so this lock stops a change of holder and lets heartbeats pass.
# The ORM cannot spell it. On SQLite every transaction already excludes all others.
FENCE = " FOR KEY SHARE"
SKIP_UNFENCED = f"{FENCE} OF turn SKIP LOCKED"

# Every token waits for this. It is one round trip, where the ORM's transaction is five.
# A conflict comes from repeating a commit whose outcome was lost with its connection.
APPEND_CHUNKS = """
    INSERT INTO {batches} (submission_id, "end", lines)
    SELECT turn.id, batch.column2, batch.column3 FROM (VALUES {values}) batch, {turns} turn
    WHERE turn.lease_token = batch.column1 {lock}
    ON CONFLICT (submission_id, "end") DO UPDATE SET "end" = excluded."end"
"""
RETURNING_TURN = "RETURNING submission_id"

# The ORM cannot join a list of rows. They come as one JSON array, since psycopg is slow with many parameters.
# The database compares them, since SQLite's driver gives up the GIL for each row that it returns.
_MOVED = """
    SELECT seen.agent, seen.name FROM ({seen}) seen
    LEFT JOIN {{conversations}} stored ON stored.agent = seen.agent AND stored.name = seen.name
    WHERE COALESCE(stored.id, 0) <> seen.conversation OR COALESCE(stored.version, 0) <> seen.version
        OR (SELECT MAX("end") FROM {{batches}} WHERE submission_id = seen.turn) > seen.chunks
"""
MOVED_CONVERSATIONS = {
    "postgresql": _MOVED.format(
        seen="""
        SELECT * FROM jsonb_to_recordset(%s::jsonb)
        AS fields (agent text, name text, conversation bigint, version bigint, turn bigint, chunks bigint)
        """
    ),
    "sqlite": _MOVED.format(
        seen="""
        SELECT json_extract(value, '$.agent') agent, json_extract(value, '$.name') name,
            json_extract(value, '$.conversation') conversation, json_extract(value, '$.version') version,
            json_extract(value, '$.turn') turn, json_extract(value, '$.chunks') chunks
        FROM json_each(%s)
        """
    ),
}

# One round trip for a workflow's step. It inserts nothing if the lease is lost or the fiber's row is busy.
RECORD_STEP = """
    INSERT INTO {steps} (fiber_id, kind, name, outcome, value, failures, error, traceback)
    SELECT id, %s, %s, %s, %s, 0, '', '' FROM {fibers} WHERE lease_token = %s {lock}
    ON CONFLICT (fiber_id, kind, name) DO UPDATE
    SET outcome = excluded.outcome, value = excluded.value, error = '', traceback = ''
    RETURNING id
"""

# The ORM cannot insert what a query finds. SQLite needs the WHERE to parse what follows it.
INSERT_UNDER = (
    "{into} SELECT {values} FROM ({parent}) found WHERE true ON CONFLICT DO NOTHING RETURNING id, {key}"
)
PARENT_PK = "found.pk"

# Django has no API for these.
SET_FOR_TRANSACTION = "set_config(%s, %s, true)"
SET_FOR_SESSION = "set_config(%s, %s, false)"
SET_BUSY_TIMEOUT = "PRAGMA busy_timeout = {:d}"
BACKEND_PID = "SELECT pg_backend_pid()"
# Shared, so that a process's new connection need not wait for its broken one to close.
LOCK_FOR_SESSION = "SELECT pg_advisory_lock_shared(%s)"
TRY_LOCK_FOR_TRANSACTION = "pg_try_advisory_xact_lock"
# A pair of keys cannot collide with those single ones.
LOCK_PAIR = "SELECT pg_advisory_xact_lock(%s::integer, %s::integer)"
TRY_SHARING_PAIR = "SELECT pg_try_advisory_xact_lock_shared(%s::integer, %s::integer)"
BEGIN_SNAPSHOT = {"postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "sqlite": "BEGIN"}
END_SNAPSHOT = "COMMIT"  # A rollback would make psycopg forget what it has prepared.

# Building these subqueries with the ORM took a quarter of a worker. A range in place of "=" leaves only the
# queue's own index with the right order. Otherwise PostgreSQL may look for an open row among the finished.
_OLDEST = """(
    SELECT other.id FROM {table} other
    WHERE other.finished_at IS NULL AND {where} other.{key} BETWEEN {value} AND {value}
    ORDER BY other.{key}, other.id LIMIT 1
)"""
_HEAD = """COALESCE(
    (SELECT other.id FROM {table} other WHERE {same_queue} AND other.status = 'running'), {oldest}
)"""


class IsAtHead(Func):
    """Whether an open row is at the head of its queue: it is running, or is the oldest and none is running.

    A conversation has one queue of turns, and one for each lane of fibers. While its `on_start` is
    unfinished, no other queue has a head.
    """

    output_field = BooleanField()

    def __init__(self, model: Any) -> None:
        self._model = model
        super().__init__("pk", "conversation", *(["lane"] if hasattr(model, "lane") else []))

    def as_sql(
        self, compiler: Any, connection: Any, *args: Any, **kwargs: Any
    ) -> tuple[str, tuple[Any, ...]]:
        columns = (compiler.compile(column)[0] for column in self.source_expressions)
        return at_head(self._model, connection, *columns), ()


class IsIdle(Func):
    """Whether a new turn of the conversation with that pk would be at the head of its queue."""

    output_field = BooleanField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        conversation = compiler.compile(self.source_expressions[0])[0]
        oldest = _oldest(table("Submission", connection), conversation, None)
        return f"(COALESCE({oldest}, {_start(connection, conversation)}) IS NULL)", ()


def at_head(model: Any, connection: Any, pk: str, conversation: str, lane: str | None = None) -> str:
    is_start = f"{lane} = '{START_LANE}' OR " if lane else ""
    head = _head(table(model.__name__, connection), conversation, lane)
    return f"({pk} = {head} AND ({is_start}{_start(connection, conversation)} IS NULL))"


def _start(connection: Any, conversation: str) -> str:
    return _oldest(table("Fiber", connection), conversation, f"'{START_LANE}'")


def _head(rows: str, conversation: str, lane: str | None) -> str:
    same_queue = f"other.conversation_id = {conversation}" + (f" AND other.lane = {lane}" if lane else "")
    return _HEAD.format(table=rows, same_queue=same_queue, oldest=_oldest(rows, conversation, lane))


def _oldest(rows: str, conversation: str, lane: str | None) -> str:
    if lane is None:
        return _OLDEST.format(table=rows, where="", key="conversation_id", value=conversation)
    return _OLDEST.format(
        table=rows, where=f"other.conversation_id = {conversation} AND", key="lane", value=lane
    )


def table(model_name: str, connection: Any) -> str:
    return str(connection.ops.quote_name(apps.get_model("agents_app", model_name)._meta.db_table))


def values(rows: int, columns: int) -> str:
    return ", ".join([f"({', '.join(['%s'] * columns)})"] * rows)


class HeadsOfLanes(Func):
    """Takes a prepared query's two lists, of conversations and of their lanes, and gives fibers' pks.

    The ORM cannot join a list of pairs.
    """

    output_field = BigIntegerField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = list(zip(*(compiler.compile(items)[1] for items in self.source_expressions), strict=True))
        head = _head(table("Fiber", connection), "queue.column1", "queue.column2")
        sql = f"(SELECT {head} FROM (VALUES {values(len(pairs), 2)}) queue)"
        return sql, tuple(parameter for pair in pairs for parameter in pair)


# The ORM has no recursive queries. A sub-agent with no tenant or owner of its own has its parent's share.
_SHARE_OF = """COALESCE((
    WITH RECURSIVE up AS (
        SELECT id, parent_id, tenant, owner_id FROM {conversations} WHERE id = %(expressions)s
        UNION ALL
        SELECT parent.id, parent.parent_id, parent.tenant, parent.owner_id FROM up, {conversations} parent
        WHERE parent.id = up.parent_id AND up.tenant = '' AND up.owner_id IS NULL
    )
    SELECT COALESCE('tenant ' || NULLIF(tenant, ''), 'owner ' || owner_id, 'conversation ' || id)
    FROM up WHERE tenant <> '' OR owner_id IS NOT NULL OR parent_id IS NULL
), '')"""


class ShareOf(Func):
    """The share of the conversation with that pk: see `models.shares`."""

    output_field = TextField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        template = _SHARE_OF.format(conversations=table("Conversation", connection))
        return super().as_sql(compiler, connection, template=template)


# As `Now()` spells it.
NOW = {"postgresql": "STATEMENT_TIMESTAMP()", "sqlite": "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW')"}
_DUE_AT = "COALESCE(claimable_at, created_at)"  # As in the index of shares.
_DUE = f"FROM {{table}} WHERE finished_at IS NULL AND {_DUE_AT} <= {{now}}"

# One step in the index for each share, where DISTINCT would read every waiting row.
DUE_SHARES = f"""
    WITH RECURSIVE found (share) AS (
        SELECT (SELECT share {_DUE} AND share >= %s ORDER BY share, {_DUE_AT} LIMIT 1)
        UNION ALL
        SELECT (SELECT share {_DUE} AND share > found.share ORDER BY share, {_DUE_AT} LIMIT 1)
        FROM found WHERE share IS NOT NULL
    )
    SELECT share FROM found WHERE share IS NOT NULL LIMIT {{limit}}
"""

# A limit for each share. The ORM's way is a window function, which also reads every waiting row.
_READY_COLUMNS = "due.claimable_at, due.id, due.share, due.conversation_id, {lane}"
_READY_IN_SHARE = f"""
    FROM (SELECT * {_DUE} AND share = shares.column1 ORDER BY {_DUE_AT} LIMIT {{among}}) due
    WHERE due.conversation_id NOT IN ({{left_out}}) AND {{at_head}}
        AND (SELECT agent FROM {{conversations}} WHERE id = due.conversation_id) IN ({{agents}})
    LIMIT {{each}}
"""
READY_IN_SHARES = {
    "postgresql": f"""
        SELECT due.* FROM (VALUES {{shares}}) shares, LATERAL (SELECT {_READY_COLUMNS} {_READY_IN_SHARE}) due
    """,
    "sqlite": f"""
        SELECT {_READY_COLUMNS} FROM (VALUES {{shares}}) shares
        CROSS JOIN {{table}} due ON due.id IN (SELECT due.id {_READY_IN_SHARE})
    """,
}
