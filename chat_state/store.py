"""One shard's rows, and the blocking steps that read and change them."""

from hashlib import sha256
from typing import Any

from agents_app.models.base import alias
from agents_app.models.conversation import Address
from agents_app.wire.text import plain
from chat_state import sql
from chat_state.models import Kind
from chat_state.sessions import Session


def digest(*parts: str) -> str:
    """Only the last part may hold NUL."""
    return sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:32]


class ShardStore:
    """Keeps one shard. A subclass may override `database`, and choose by `self.name`."""

    def __init__(self, parent: Address, name: str) -> None:
        self.name = name
        self._parent = parent
        self._id = digest(*parent, name)

    @property
    def database(self) -> str:
        """The alias that holds this shard. It must not block, nor change while the shard has rows."""
        return alias()


class Slot:
    """The operations on one key of one kind in a shard. Each is safe to retry until `may_have_committed`."""

    def __init__(self, store: ShardStore, kind: Kind, key: str) -> None:
        self.store, self.kind, self.key = store, kind.value, key
        self.id = digest(store._id, self.kind, key)

    def get(self, session: Session) -> str | None:
        rows = session.run(sql.GET, id=self.id)
        return rows[0][0] if rows else None

    def set(self, session: Session, body: str, ttl: int | None) -> None:
        self._write(session, sql.SET, body=body, ttl=ttl)

    def claim(self, session: Session, token: str, body: str, ttl: int | None) -> list[Any]:
        """A row with the expiry, if the key was free."""
        return self._write(session, sql.CLAIM, unless=sql.IS_TAKEN, token=token, body=body, ttl=ttl)

    def extend(self, session: Session, token: str, ttl: int) -> bool:
        return bool(self._write(session, sql.EXTEND, unless=sql.IS_LOST, token=token, ttl=ttl))

    def release(self, session: Session, token: str) -> None:
        session.run(sql.RELEASE, id=self.id, token=token)

    def delete(self, session: Session) -> None:
        session.run(sql.DELETE, id=self.id)

    def append(self, session: Session, body: str, keep: int, ttl: int | None) -> None:
        with session.atomic():
            [(position,)] = self._write(session, sql.GROW_LIST, ttl=ttl)
            if position == 1:  # The list may have expired.
                session.run(sql.DROP_ITEMS, id=self.id)
            elif 0 < keep < position:
                session.run(sql.TRIM_LIST, id=self.id, position=position - keep)
            session.run(sql.ADD_ITEM, id=self.id, position=position, body=body, at=None)
            session.may_have_committed = True

    def items(self, session: Session) -> list[str]:
        return [body for (body,) in session.run(sql.GET_LIST, id=self.id)]

    def enqueue(self, session: Session, body: str, keep: int, expires_at: int) -> int:
        depth = self._enqueue_uncontended(session, body, keep, expires_at)
        if depth is None:
            with session.atomic():
                [(position,)] = self._write(session, sql.GROW_QUEUE, at=expires_at)
                session.run(sql.ADD_ITEM, id=self.id, position=position, body=body, at=expires_at)
                depth = self.depth(session)
                if 0 < keep < depth:
                    session.run(sql.TRIM_QUEUE, id=self.id, keep=keep)
                session.may_have_committed = True
        return min(depth, keep or depth)

    def _enqueue_uncontended(self, session: Session, body: str, keep: int, expires_at: int) -> int | None:
        if session.vendor != "postgresql":
            return None
        rows = session.run_once(sql.ENQUEUE_UNCONTENDED, **self._values(item=body, keep=keep, at=expires_at))
        return rows[0][0] if rows else None

    def dequeue(self, session: Session) -> str | None:
        while not (taken := session.run_once(sql.DEQUEUE, id=self.id)):
            if not self.depth(session):  # Otherwise another process took the oldest.
                return None
        return str(taken[0][0])

    def depth(self, session: Session) -> int:
        return int(session.run(sql.DEPTH, id=self.id)[0][0])

    def _write(self, session: Session, statement: str, unless: str = "", **values: object) -> list[Any]:
        """Run a write. That is one statement, unless the shard is new or its cleanup has to come sooner.

        If it changes nothing, the query `unless` tells whether its own condition failed, rather than the
        shard's.
        """
        values = self._values(**values)
        if rows := session.run(statement, **values):
            return rows
        if unless and session.run(unless, **values):
            return []
        parent = self.store._parent
        values.update(agent=parent.agent, parent=parent.name, name=plain(self.store.name))
        if session.vendor == "postgresql":
            return session.run(sql.with_plan(statement), **values)
        with session.atomic():
            [(_, values["at"])] = session.run(sql.PLAN, **values)
            return session.run(statement, **values)

    def _values(self, **given: object) -> dict[str, object]:
        names = {"id": self.id, "shard": self.store._id, "kind": self.kind, "key": plain(self.key)}
        return {**names, "body": "", "token": "", "at": None, "ttl": None, **given}
