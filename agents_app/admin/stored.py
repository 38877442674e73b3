"""Reading JSON columns that may be megabytes long, or corrupt."""

import json
import re
from typing import Any

from django.db.models import Func, QuerySet, TextField, Value
from django.db.models.functions import Cast, StrIndex, Substr

from agents_app.admin.display import short

_STRING = re.compile(r'"(?:[^"\\]|\\u[0-9a-f]{4}|\\["\\/bfnrt])*')


def as_text(field: str) -> Cast:
    return Cast(field, TextField())


def readable(rows: QuerySet[Any], *fields: str, limit: int | None = None) -> list[Any]:
    """Load rows with their JSON fields. Corrupt JSON is returned as text, so that staff can inspect it."""
    texts = {f"{field}_text": as_text(field) for field in fields}
    found = list(rows.defer(*fields).annotate(**texts)[:limit])
    for row in found:
        for field in fields:
            text = getattr(row, f"{field}_text")
            try:
                setattr(row, field, text and json.loads(text))
            except ValueError:
                setattr(row, field, text)
    return found


def excerpt(field: str, key: str, length: int = 300) -> Func:
    """The JSON from a key's first use on, cut short by the database. `string_in` reads it."""
    return Substr(as_text(field), StrIndex(as_text(field), Value(f'"{key}":')), length)


def string_in(cut: str | None, key: str) -> str:
    """The start of the key's string, or of the first in its list."""
    before, _, value = (cut or "").partition(f'"{key}":')
    found = None if before else _STRING.match(value.removeprefix("["))
    return short(json.loads(found[0] + '"', strict=False)) if found else ""
