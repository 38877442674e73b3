"""The adapter's statements. The ORM has no conditional upsert, and takes longer to build one than to run it.

They are the same on both databases, but for two fragments and the shortcuts at the end.
`benchmarks/chat_state.py` times them.
"""

from functools import cache

_FRAGMENTS = {
    "postgresql": {
        "now": "CAST(floor(date_part('epoch', statement_timestamp()) * 1000) AS bigint)",
        # Writers share this lock. A cleanup takes it alone, so it plans the next with every row visible.
        "shared": "FOR KEY SHARE",
    },
    "sqlite": {"now": "CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer)", "shared": ""},
}


@cache
def for_vendor(statement: str, vendor: str) -> str:
    return statement.format(**_FRAGMENTS[vendor])


@cache
def gives_rows(statement: str) -> bool:
    return statement.lstrip().startswith("SELECT") or "RETURNING" in statement


def _earlier(table: str, column: str) -> str:
    old, new = f"{table}.{column}", f"excluded.{column}"
    return f"CASE WHEN {old} IS NULL OR {new} < {old} THEN {new} ELSE {old} END"


_EXPIRY = "coalesce(CAST(%(at)s AS bigint), {now} + CAST(%(ttl)s AS bigint))"
_LIVE = "(e.expires_at IS NULL OR e.expires_at > {now})"
_EXPIRED = "e.expires_at <= {now}"
_HELD = f"e.id = %(id)s AND e.token = %(token)s AND {_LIVE}"
_QUEUED = "FROM chat_state_item WHERE entry_id = %(id)s AND expires_at > {now}"

# No row, unless the shard exists and its cleanup is soon enough. The caller then runs PLAN, and tries again.
_PLANNED = f"""
    FROM chat_state_shard
    WHERE id = %(shard)s AND ({_EXPIRY} IS NULL OR cleanup_at <= {_EXPIRY}) {{shared}}"""

_UPSERT = f"""
    INSERT INTO chat_state_entry AS e (id, shard_id, kind, key, body, token, last_position, expires_at)
    SELECT %(id)s, id, %(kind)s, %(key)s, %(body)s, %(token)s, 1, {_EXPIRY} {_PLANNED}
    ON CONFLICT (id) DO UPDATE SET"""
_REPLACE = f"{_UPSERT} body = excluded.body, token = excluded.token, expires_at = excluded.expires_at"

NOW = "SELECT {now}"
# A frozen process then neither keeps its locks nor holds our threads for long.
LIMIT_WAITS = """
    SELECT set_config('lock_timeout', %(lock)s, false),
        set_config('idle_in_transaction_session_timeout', %(idle)s, false)"""

PLAN = f"""
    INSERT INTO chat_state_shard AS s (id, agent, parent, name, cleanup_at)
    VALUES (%(shard)s, %(agent)s, %(parent)s, %(name)s, {_EXPIRY})
    ON CONFLICT (id) DO UPDATE SET cleanup_at = {_earlier("s", "cleanup_at")}
    RETURNING id, {_EXPIRY}"""

GET = f"SELECT body FROM chat_state_entry e WHERE id = %(id)s AND {_LIVE}"
SET = f"{_REPLACE} RETURNING expires_at"
CLAIM = f"{_REPLACE} WHERE {_EXPIRED} OR e.token = excluded.token RETURNING expires_at"
IS_TAKEN = f"SELECT 1 FROM chat_state_entry e WHERE id = %(id)s AND token <> %(token)s AND {_LIVE}"
DELETE = "DELETE FROM chat_state_entry WHERE id = %(id)s"

EXTEND = f"""
    UPDATE chat_state_entry AS e SET expires_at = {_EXPIRY}
    WHERE {_HELD} AND EXISTS (SELECT 1 {_PLANNED}) RETURNING expires_at"""
IS_LOST = f"SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM chat_state_entry e WHERE {_HELD})"
RELEASE = f"{DELETE} AND token = %(token)s"

GROW_LIST = f"""{_UPSERT}
    last_position = CASE WHEN {_EXPIRED} THEN 1 ELSE e.last_position + 1 END,
    expires_at = coalesce(excluded.expires_at, CASE WHEN {_LIVE} THEN e.expires_at END)
    RETURNING last_position"""
_GROW_QUEUE = f"{_UPSERT} last_position = e.last_position + 1, expires_at = {_earlier('e', 'expires_at')}"
GROW_QUEUE = f"{_GROW_QUEUE} RETURNING last_position"
ADD_ITEM = """
    INSERT INTO chat_state_item (entry_id, position, body, expires_at)
    VALUES (%(id)s, %(position)s, %(body)s, CAST(%(at)s AS bigint))"""
DROP_ITEMS = "DELETE FROM chat_state_item WHERE entry_id = %(id)s"
TRIM_LIST = f"{DROP_ITEMS} AND position <= %(position)s"
GET_LIST = f"""
    SELECT body FROM chat_state_item
    WHERE entry_id = %(id)s AND EXISTS (SELECT 1 FROM chat_state_entry e WHERE id = %(id)s AND {_LIVE})
    ORDER BY position"""

DEPTH = f"SELECT count(*) {_QUEUED}"
TRIM_QUEUE = f"""{DROP_ITEMS}
    AND position <= (SELECT position {_QUEUED} ORDER BY position DESC LIMIT 1 OFFSET %(keep)s)"""
DEQUEUE = f"{DROP_ITEMS} AND position = (SELECT position {_QUEUED} ORDER BY position LIMIT 1) RETURNING body"

RECORD = "INSERT INTO chat_state_otherdatabase (alias) VALUES (%(alias)s) ON CONFLICT DO NOTHING"

# Shortcuts for PostgreSQL, where each statement is a round trip.

# The whole of an enqueue. Its count is right only if no other has committed since the statement's
# snapshot. If one has, the entry's position differs, nothing changes and there is no row.
ENQUEUE_UNCONTENDED = f"""
    WITH head AS (
        {_GROW_QUEUE} WHERE e.last_position = (SELECT last_position FROM chat_state_entry WHERE id = %(id)s)
        RETURNING last_position
    ), added AS (
        INSERT INTO chat_state_item (entry_id, position, body, expires_at)
        SELECT %(id)s, last_position, %(item)s, {_EXPIRY} FROM head
        RETURNING CAST(expires_at > {{now}} AS integer) AS live
    ), trimmed AS (
        {DROP_ITEMS} AND %(keep)s > 0 AND EXISTS (SELECT FROM added) AND position <= (
            SELECT position {_QUEUED} ORDER BY position DESC
            LIMIT 1 OFFSET %(keep)s - (SELECT live FROM added)
        )
    )
    SELECT live + ({DEPTH}) FROM added"""


@cache
def with_plan(statement: str) -> str:
    """PLAN and then a write, as one statement."""
    return f"WITH plan AS ({PLAN}) {statement.replace(_PLANNED, 'FROM plan')}"
