"""Uploads files and deletes them: at once after a commit, and in maintenance if that failed or crashed."""

import logging
import os
from concurrent import futures
from datetime import timedelta
from uuid import uuid4

from django.core.files.base import ContentFile
from django.core.files.storage import storages
from django.db import connections
from django.db.models import QuerySet

from agents_app.models import StoredFile
from agents_app.runtime.files.holders import is_used
from agents_app.runtime.process import clock, db, db_threads

logger = logging.getLogger(__name__)

FOLDER = "agents"
THREADS = 2
BATCH = 50
CLAIM = timedelta(minutes=10)  # After this, a transfer is taken to have crashed.
RETRY = timedelta(seconds=30)
MIN_CHECK_INTERVAL = timedelta(days=1)

_under_way: set[futures.Future[None]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_under_way.clear)


def check_soon(conversation_pk: int) -> None:
    """For a history that was cleared: delete the files that nothing else uses."""
    _make_due(StoredFile.objects.filter(conversation=conversation_pk))


def erase(conversation_pk: int) -> None:
    rows = StoredFile.objects.filter(conversation=conversation_pk)
    _make_due(rows, conversation=None, reference="", content=None)


def _make_due(rows: QuerySet[StoredFile], **fields: object) -> None:
    if pks := list(rows.values_list("pk", flat=True)):
        rows.update(due_at=clock.now(), **fields)
        start_after_commit(pks)


def start_after_commit(pks: list[int]) -> None:
    def run() -> None:
        try:
            all(map(_settle, pks))
        except Exception:
            logger.exception("A file's transfer failed, and will be tried again.")
        finally:
            connections.close_all()

    def start() -> None:
        if not db.is_connection_isolated():
            _under_way.add(future := db_threads.pool("agents-files", THREADS).submit(run))
            future.add_done_callback(_under_way.discard)

    db.after_commit(start)


def finish() -> None:
    """For tests: return once all that is due has been tried."""
    futures.wait(_under_way.copy())
    while sweep():
        pass


def sweep() -> bool:
    """One batch for each storage, so that one that fails holds up no other. Returns whether more is left."""
    return sum(map(_sweep, _due().values_list("storage", flat=True).distinct())) > 0


def _sweep(storage: str) -> bool:
    pks = list(_due().filter(storage=storage).order_by("claimable_at").values_list("pk", flat=True)[:BATCH])
    return all(map(_settle, pks)) and len(pks) == BATCH


def _due() -> QuerySet[StoredFile]:
    now = clock.now()
    rows: QuerySet[StoredFile] = StoredFile.objects.filter(due_at__lte=now, claimable_at__lte=now)
    return rows


def _settle(pk: int) -> bool:
    """Do what the file needs, which may change during a transfer. Returns False if the storage failed."""
    while file := db.transact(_claim, pk):
        try:
            (_upload if file.conversation_id else _delete)(file)
        except Exception:
            logger.exception("The storage %r failed on %s, and will be tried again.", file.storage, file.name)
            StoredFile.objects.filter(pk=pk, name=file.name).update(claimable_at=clock.now() + RETRY)
            return False
    return True


def _claim(pk: int) -> StoredFile | None:
    """The file, if it is to be uploaded or deleted."""
    if (file := _due().select_for_update(skip_locked=True).filter(pk=pk).first()) is None:
        return None
    now = clock.now()
    if not is_used(file):
        file.conversation, file.reference, file.content = None, "", None
    elif file.content is None:
        file.due_at = now + max((now - file.created_at) / 10, MIN_CHECK_INTERVAL)
        file.save(update_fields=["due_at"])
        return None
    else:
        if file.name:  # An earlier attempt may have left half a file, or may even still be writing.
            _discard(file.storage, file.name)
        # With no extension, so that no web server would take it for a page.
        file.name = f"{FOLDER}/{(token := uuid4().hex)[:2]}/{token}"
    file.claimable_at = now + CLAIM
    file.save(update_fields=["name", "claimable_at"] if file.conversation_id else None)
    return file


def _upload(file: StoredFile) -> None:
    name = storages[file.storage].save(file.name, ContentFile(file.read()))
    claimed = StoredFile.objects.filter(pk=file.pk, name=file.name, claimable_at=file.claimable_at)
    if not claimed.update(name=name, content=None, claimable_at=clock.now()):
        _discard(file.storage, name)  # It took so long that another runner has taken over.


def _delete(file: StoredFile) -> None:
    if file.name:
        try:
            storages[file.storage].delete(file.name)
        except Exception:  # Not every backend ignores a file that is missing.
            if storages[file.storage].exists(file.name):
                raise
    StoredFile.objects.filter(pk=file.pk).delete()


def _discard(storage: str, name: str) -> None:
    now = clock.now()
    StoredFile.objects.create(storage=storage, name=name, due_at=now, claimable_at=now, created_at=now)
