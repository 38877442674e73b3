"""JSON and text that any database, socket and provider accepts."""

import json
import re
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from agents_app.exceptions import InvalidInput

MAX_ID_LENGTH = 255
MAX_DEPTH = 64
MAX_REQUEST_VALUES = 1_000_000  # Parsed, a value takes up to a hundred times the room of its text.

Json = dict[str, Any]

_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_WINDOW = 2**18
_STRING_FIELD = r'\s*"\w+"\s*:\s*"[^"\\\0-\x1f]*"\s*'
_FIRST_FIELDS = re.compile(rf"\s*\{{((?:{_STRING_FIELD},)*)")
_LAST_FIELDS = re.compile(rf"((?:,{_STRING_FIELD})*)\}}\s*$")


class TooLarge(InvalidInput):
    """A frame or a request's body was refused for its size, without being parsed."""


def dumps(value: object) -> str:
    """Lossless JSON: NUL and lone surrogates are escaped, and all other text stays readable."""
    text = _encoder.encode(value)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def plain(text: str) -> str:
    """The text without NUL or lone surrogates, for places that cannot escape them."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def parse_object(text: object, what: str) -> Json:
    if not isinstance(text, str | bytes):
        raise InvalidInput(f"{what} must be a string of JSON.")
    try:
        value = json.loads(text)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidInput(f"{what} must be a JSON object.")
    return value


def parse_request(text: object, what: str, *, max_bytes: int) -> Json:
    """As `parse_object`, for what a client sent."""
    if isinstance(text, str | bytes) and size_of(text) > max_bytes:
        raise TooLarge(f"{what} is over the limit of {max_bytes:,} bytes.")
    if isinstance(text, bytes):
        try:
            text = text.decode(json.detect_encoding(text), "surrogatepass")
        except ValueError as error:
            raise InvalidInput(f"{what} is not JSON: {error}.") from None
    if isinstance(text, str) and _has_more_values(text, MAX_REQUEST_VALUES):
        raise TooLarge(f"{what} is over the limit of {MAX_REQUEST_VALUES:,} JSON values.")
    return parse_object(text, what)


def outer_fields(text: str | bytes) -> Json:
    """The short strings that an object begins and ends with, such as a frame's type and id."""
    head, tail = (e if isinstance(e, str) else e.decode(errors="replace") for e in (text[:600], text[-600:]))
    matches = filter(None, [_FIRST_FIELDS.match(head), _LAST_FIELDS.search(tail)])
    return {key: value for m in matches for key, value in re.findall(r'"(\w+)"\s*:\s*"([^"]*)"', m[1])}


def size_of(text: str | bytes) -> int:
    """In bytes."""
    is_bytes = isinstance(text, bytes) or text.isascii()
    return len(text) if is_bytes else len(str(text).encode(errors="surrogatepass"))


def count_values(text: str) -> int:
    """How many values a JSON text holds, where an empty array or object counts twice. It builds none."""
    count, in_string, escape = 1, False, ""
    for start in range(0, len(text), _WINDOW):
        window = (escape + text[start : start + _WINDOW]).replace("\\\\", "").replace('\\"', "")
        pieces = window.split('"')
        count += count_marks("".join(pieces[in_string::2]))
        in_string ^= len(pieces) % 2 == 0
        escape = "\\" if window.endswith("\\") else ""
    return count


def count_marks(text: str) -> int:
    """What precedes each nested value. Strings may hold the same, so of a whole text it is only a bound."""
    return text.count(",") + text.count("[") + text.count("{")


def _has_more_values(text: str, limit: int) -> bool:
    """The cheaper bounds come first, and settle it for nearly all input."""
    return len(text) > limit and count_marks(text) >= limit and count_values(text) > limit


def check_size(text: str, what: str, max_bytes: int) -> str:
    if (size := size_of(text)) > max_bytes:
        raise InvalidInput(f"{what} has {size:,} bytes, and the limit is {max_bytes:,}.")
    return text


def checked_dumps(value: object, what: str) -> str:
    try:
        return dumps(value)
    except RecursionError:
        raise _too_deep(what) from None
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{what} is not JSON: {error}.") from None


def json_copy(
    value: object, what: str, *, max_bytes: int | None = None, max_values: int | None = None
) -> Any:
    """The value as it will read back from storage."""
    text = checked_dumps(value, what)
    if max_bytes is not None:
        check_size(text, what, max_bytes)
    if max_values is not None and _has_more_values(text, max_values):
        raise InvalidInput(f"{what} is over the limit of {max_values:,} JSON values.")
    copy = json.loads(text)
    level = [copy]
    for _ in range(MAX_DEPTH + 1):
        nested = (item.values() if isinstance(item, dict) else item for item in level if _nests(item))
        if not (level := [child for children in nested for child in children]):
            return copy
    raise _too_deep(what)


def as_json(value: object) -> Any:
    """Plain JSON for what a tool or a method returns, which may hold dates, decimals or dataclasses.

    NaN and the infinities become null, as in JavaScript.
    """
    spell = partial(json.dumps, default=partial(to_jsonable_python, fallback=str))
    try:
        text = spell(value)
    except TypeError:  # `default` is not asked about keys.
        text = spell(_with_text_keys(value))
    return json.loads(text, parse_constant=lambda name: None)


def identifier(value: object, what: str) -> str:
    """A name, id or key that is fit for an indexed column."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise InvalidInput(f"{what} must be a string of 1 to {MAX_ID_LENGTH} characters.")
    if plain(value) != value:
        raise InvalidInput(f"{what} must not contain NUL or lone surrogates.")
    return value


def _with_text_keys(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    keys = (key if isinstance(key, str) else json.dumps(key) for key in map(as_json, value))
    return dict(zip(keys, map(_with_text_keys, value.values()), strict=True))


def _nests(value: object) -> bool:
    return isinstance(value, dict | list)


def _too_deep(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is nested more than {MAX_DEPTH} levels deep.")
