"""The history as it is sent to clients, limited so that it fits in a frame and can be sent back."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from django.utils.translation import gettext_lazy as _

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation, StoredFile
from agents_app.wire import addresses, files
from agents_app.wire.messages import is_internal
from agents_app.wire.requests import typed_messages
from agents_app.wire.text import (
    MAX_REQUEST_VALUES,
    Json,
    count_marks,
    count_values,
    dumps,
    identifier,
    size_of,
)

MIN_ROOM = 2**19  # Half of what Daphne sends by default.
ESTIMATED_LENGTH = 4096  # The values of a shorter text are not worth an exact count.
CUT_LENGTH = 10_000
LARGEST_SHARE = 0.5
TOO_LARGE = "The files that the request names are too large together."


class Entry(NamedTuple):
    """A message, still as JSON: most are only passed on."""

    message_id: str
    json: str
    typed: bool
    share: float = 0
    # The rest is only for the widget.
    outcome: Json | None = None
    calls: Json | None = None
    internal: bool = False
    """It stands for an internal message, of which only the outcome is shown."""


def share_of(text: str) -> float:
    """The share of a transcript's size limit that this JSON takes. That limit is half of a request's."""
    size = size_of(text) + text.count('"') + text.count("\\")  # A socket's request escapes it once more.
    room = max(conf().MAX_REQUEST_BYTES // 2, MIN_ROOM)
    values = count_marks(text) if len(text) < ESTIMATED_LENGTH else count_values(text)
    return max(size / room, values / (MAX_REQUEST_VALUES // 2))


def can_keep(transcript: str) -> bool:
    """Whether a client may keep the transcript that it sent, or must be sent a smaller one."""
    is_short = len(transcript) < MAX_REQUEST_VALUES  # Nearly all are, and need no counting.
    return not addresses.has_large_file(transcript) and (is_short or share_of(transcript) <= 1)


def entry(message_id: str, text: str, typed: bool) -> Entry:
    if addresses.needs_addresses(text):
        text = dumps(addresses.with_addresses(json.loads(text)))
    if (share := share_of(text)) > LARGEST_SHARE:
        share = share_of(text := dumps(_shortened(json.loads(text))))
    return Entry(message_id, text, typed, share)


def fitting(newest_first: Iterable[Entry]) -> tuple[list[Entry], bool]:
    """Returns the newest entries that fit the limit, oldest first, and whether any were left out."""
    kept: list[Entry] = []
    used = 0.0
    for each in newest_first:
        if (used := used + each.share) > 1:
            return kept[::-1], True
        kept.append(each)
    return kept[::-1], False


def _shortened(message: Json) -> Json:
    """Keeps a large message's last parts, with long values truncated, and adds a link to the whole."""

    def cut(value: Any) -> Any:
        text = value if isinstance(value, str) else dumps(value)
        return value if len(text) <= CUT_LENGTH else f"{text[:CUT_LENGTH]}…"

    url = addresses.of_message(message["id"])
    parts = [{"type": "file", "mediaType": "application/json", "filename": "whole-message.json", "url": url}]
    used = 0.0
    for part in reversed(message["parts"]):
        short = {key: cut(value) for key, value in part.items()}
        if (used := used + share_of(dumps(short))) > LARGEST_SHARE / 2:
            break
        parts.append(short)
    kept: Json = {key: cut(message[key]) for key in ("id", "role", "metadata") if key in message}
    return {**kept, "parts": parts[::-1]}


def find(conversation: Conversation, message_id: str) -> Json | None:
    """A message that clients may see, in the history or waiting for its turn."""
    identifier(message_id, "A message's id")
    for message in conversation.messages.visible().filter(message_id=message_id).history():
        return message
    for messages in conversation.submissions.waiting_sends().values_list("messages", flat=True).iterator(1):
        for message in messages:
            if message["id"] == message_id and not is_internal(message):
                return dict(message)
    return None


def large_files(conversation: Conversation, message_id: str) -> dict[str, Json]:
    """A message's file parts by digest, with those that so far are only in its turn's chunks."""
    identifier(message_id, "A message's id")
    # The turn is read first, since it may end and store the message in between.
    turns = conversation.submissions.next_up().filter(reply_id=message_id).only("pk")
    parts = [
        json.loads(body) for turn in turns for body in turn.chunk_bodies() if addresses.needs_addresses(body)
    ]
    stored = find(conversation, message_id) or {"parts": []}
    return dict(addresses.large_files({"parts": [*parts, *stored["parts"]]}))


def is_unchanged(sent: Json, stored: Json) -> bool:
    """Whether a client's copy has the parts that are stored, or those that it was given."""
    parts = sent.get("parts")
    if parts == stored["parts"] or not isinstance(parts, list):
        return bool(parts == stored["parts"])
    references = files.references_in([stored])

    def as_given(part: Any) -> Any:
        address, url = addresses.in_part(part), files.url_of(part)
        if references and files.is_data_url(url) and files.reference_to(url) in references:
            address = addresses.of_file(stored["id"], files.digest_of(url))  # It still has what it uploaded.
        return {**part, "url": address} if address else part

    given = json.loads(entry(stored["id"], dumps(stored), True).json)["parts"]
    return bool(given == list(map(as_given, parts)))


def checked(conversation: Conversation, messages: list[Json], *, max_bytes: int) -> list[Json]:
    """Checked copies of a client's messages, with the stored file in place of each file's address."""
    room = conf().MAX_REQUEST_BYTES
    lengths: dict[str, int] = {}  # Of the references that were put in, as if they were data URLs.

    def spend(url: str) -> str:
        """A short request must not make the server read or copy more than a long one could bring."""
        nonlocal room
        if files.is_reference(url) and url not in lengths:
            sizes = StoredFile.objects.filter(conversation=conversation, reference=url).values_list("size")
            lengths[url] = (sizes.first() or [0])[0] * 4 // 3
        if (room := room - lengths.get(url, len(url))) < 0:
            raise InvalidInput(TOO_LARGE)
        return url

    @cache
    def files_of(message_id: str) -> dict[str, str]:
        return {digest: spend(part["url"]) for digest, part in large_files(conversation, message_id).items()}

    def restored(part: Any) -> Any:
        if not (address := addresses.in_part(part)):
            return part
        message_id, digest = addresses.read(address)
        if digest not in files_of(message_id):
            raise InvalidInput(_("The message names a file that is no longer stored. Attach it again."))
        return {**part, "url": spend(files_of(message_id)[digest])}

    whole = [
        {**m, "parts": list(map(restored, m["parts"]))} if isinstance(m.get("parts"), list) else m
        for m in messages
    ]
    typed = typed_messages(whole, max_bytes=max_bytes, references=lengths)
    for message in typed if lengths else []:
        if sum(lengths.get(url, len(url)) for url in map(files.url_of, message["parts"])) > max_bytes:
            raise InvalidInput(TOO_LARGE)
    return typed
