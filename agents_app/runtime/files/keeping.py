"""Takes files out of what is about to be stored. It only writes rows, within the caller's transaction."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput
from agents_app.models import StoredFile
from agents_app.runtime.files import transfers
from agents_app.runtime.process import clock
from agents_app.wire import files
from agents_app.wire.text import Json


def in_messages(conversation_pk: int, messages: list[Json]) -> list[Json]:
    return [{**message, "parts": in_parts(conversation_pk, message["parts"])} for message in messages]


def in_parts(conversation_pk: int, parts: list[Json], *, turn: int | None = None) -> list[Json]:
    """The parts, with a reference in place of each data URL. `turn` is the running one that made them."""
    return [
        {**part, "url": in_url(conversation_pk, url, turn=turn)} if (url := files.url_of(part)) else part
        for part in parts
    ]


def would_take(part: object) -> bool:
    return bool(conf().STORAGE) and files.is_data_url(files.url_of(part))


def in_url(conversation_pk: int, url: str, *, turn: int | None = None) -> str:
    if files.is_reference(url):
        _reuse(conversation_pk, url, turn)
    elif conf().STORAGE and files.is_data_url(url):
        with suppress(InvalidInput):  # Server code may store a malformed one, which holds no file.
            return _keep(conversation_pk, files.reference_to(url), lambda: files.read_data_url(url), turn)
    return url


def reference_to(content: bytes) -> str:
    """For a file that is in no message. It cannot equal the reference of one that is."""
    return f"{files.SCHEME}mail-{sha256(content).hexdigest()[:32]}"


def add(conversation_pk: int, content: bytes) -> str:
    return _keep(conversation_pk, reference_to(content), lambda: content, None)


def _keep(conversation_pk: int, reference: str, read: Callable[[], bytes], turn: int | None) -> str:
    if not _reuse(conversation_pk, reference, turn):
        content, now = read(), clock.now()
        file = StoredFile.objects.create(
            conversation_id=conversation_pk,
            reference=reference,
            size=len(content),
            storage=str(conf().STORAGE),
            content=content,
            turn=turn,
            due_at=now,
            claimable_at=now,
            created_at=now,
        )
        transfers.start_after_commit([file.pk])
    return reference


def _reuse(conversation_pk: int, reference: str, turn: int | None) -> bool:
    """The update locks the row, so that it is not found unused before the caller has committed."""
    rows = StoredFile.objects.filter(conversation=conversation_pk, reference=reference)
    return bool(rows.update(**{"turn": turn} if turn else {"reference": reference}))
