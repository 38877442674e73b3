"""Replaces large and stored files with URLs. Clients get the URL, and send it back in place of the file."""

import json
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlencode
from uuid import uuid4

from agents_app.wire.files import SCHEME, digest_of, is_data_url, is_reference, url_of
from agents_app.wire.text import Json, dumps

ROUTE = "get-message-file"
LARGE = 16_384  # Characters of a data URL.
BASE = uuid4().hex * 16
"""A placeholder for a URL's prefix, which differs by client. It is long, so that size limits still hold."""

_LARGE_FILE = re.compile(rf'"data:[^"]{{{LARGE - 5}}}')
_ADDRESS = re.compile(rf"/{ROUTE}\?(?:key=[^&]*&)?(message=[^&]*(?:&file=\w+)?)$")


def has_large_file(json_text: str) -> bool:
    return bool(_LARGE_FILE.search(json_text))


def has_reference(json_text: str) -> bool:
    return f'"url":"{SCHEME}' in json_text


def needs_addresses(json_text: str) -> bool:
    return has_reference(json_text) or (len(json_text) > LARGE and has_large_file(json_text))


def of_file(message_id: str, digest: str) -> str:
    return f"{of_message(message_id)}&file={digest}"


def of_message(message_id: str) -> str:
    return BASE + urlencode({"message": message_id})


def large_files(message: Json) -> Iterator[tuple[str, Json]]:
    """Each with its digest, by which it keeps its address when its message is edited."""
    for part in message["parts"]:
        if is_reference(url := url_of(part)) or (len(url) >= LARGE and is_data_url(url)):
            yield digest_of(url), part


def with_addresses(message: Json) -> Json:
    copy = {**message, "parts": [dict(part) for part in message["parts"]]}
    for digest, part in large_files(copy):
        part["url"] = of_file(message["id"], digest)
    return copy


def in_chunk(body: str, message_id: str) -> str:
    """A chunk's JSON, with an address in place of its file if need be. Such a chunk is a whole part."""
    if not needs_addresses(body):
        return body
    return dumps(with_addresses({"id": message_id, "parts": [json.loads(body)]})["parts"][0])


def in_part(part: object) -> str | None:
    """If a client's part has one of these addresses, that address as it was made here."""
    url = part.get("url") if isinstance(part, dict) else None
    found = isinstance(url, str) and len(url) < LARGE and not is_data_url(url) and _ADDRESS.search(url)
    return BASE + found[1] if found else None


def read(address: str) -> tuple[str, str]:
    """The message's id and the file's digest."""
    query = dict(parse_qsl(address.removeprefix(BASE)))
    return query.get("message", ""), query.get("file", "")
