"""Files, which travel inside messages as data URLs. With `STORAGE`, rows hold references instead."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from hashlib import sha256
from string import whitespace
from typing import cast
from urllib.parse import unquote_to_bytes

from agents_app.exceptions import InvalidInput
from agents_app.wire.text import Json

SCHEME = "agents-file:"
_REFERENCE = re.compile(rf"{SCHEME}(mail-)?[0-9a-f]{{32}}")


def url_of(part: object) -> str:
    """The URL of a file part or chunk, and "" for anything else."""
    is_file = isinstance(part, dict) and part.get("type") in ("file", "reasoning-file")
    return url if is_file and isinstance(url := cast(Json, part).get("url"), str) else ""


def is_reference(url: str) -> bool:
    return bool(_REFERENCE.fullmatch(url))


def is_own(url: str) -> bool:
    """Whether the site has the file, and not only an address of it."""
    return is_data_url(url) or is_reference(url)


def digest_of(url: str) -> str:
    """The same for a data URL and for its reference."""
    if is_reference(url):
        return url.removeprefix(SCHEME)
    return sha256(url.encode(errors="surrogatepass")).hexdigest()[:32]


def reference_to(url: str) -> str:
    return SCHEME + digest_of(url)


def references_in(messages: list[Json]) -> set[str]:
    urls = (url_of(part) for message in messages for part in message["parts"] if "url" in part)
    return set(filter(is_reference, urls))


def inlined(messages: list[Json], contents: Mapping[str, bytes | None]) -> list[Json]:
    """The messages, with a data URL in place of each reference whose content is given."""

    def whole(part: Json) -> Json:
        content = contents.get(url_of(part))
        return part if content is None else {**part, "url": data_url(str(part.get("mediaType")), content)}

    return [{**each, "parts": list(map(whole, each["parts"]))} for each in messages] if contents else messages


def data_url(media_type: str, content: bytes) -> str:
    # A comma in the type's parameters would end the header of the URL.
    return f"data:{media_type.partition(',')[0]};base64,{b64encode(content).decode()}"


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def read_data_url(url: str) -> bytes:
    if not is_data_url(url):
        raise InvalidInput("A file must be sent as a data: URL, not as an address to fetch.")
    try:
        header, content = url.split(",", 1)
        # A piece at a time, since it makes an object of each escape.
        data = b"".join(unquote_to_bytes(piece[0]) for piece in re.finditer("(?s).{1,65536}[^%]*", content))
        # Strictly, since a provider that refuses a stored file refuses every later turn too.
        is_base64 = header.lower().endswith(";base64")
        return b64decode(data.translate(None, whitespace.encode()), validate=True) if is_base64 else data
    except ValueError:
        raise InvalidInput("A file's data: URL is malformed.") from None
