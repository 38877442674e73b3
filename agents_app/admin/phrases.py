"""Finds a phrase in the text of stored messages.

It reads the table: a full-text index would have to be written by every turn.
"""

import re
from typing import Any

from django.db.models import BooleanField, Func, Q, Value
from django.db.models.lookups import Regex

from agents_app.admin.stored import as_text
from agents_app.wire.text import dumps

MIN_LENGTH = 3
MAX_LENGTH = 200

# These patterns match JSON as `dumps` writes it, and mean the same to Python and to PostgreSQL.
WITHIN_TEXT = r'"text":"(?:[^"\\]|\\.)*'
SPACE = "(?:[ \u00a0]|" + r"\\[nrt])+"
APOSTROPHES, QUOTES = "'\u2018\u2019", '"\u201c\u201d\u201e'


class MayContain(Func):
    """Whether a text has the words of a phrase. It narrows the rows for SQLite, whose regex is Python."""

    output_field = BooleanField()

    def __init__(self, text: Func, phrase: str) -> None:
        words = re.findall(r"[^\W_]+", phrase)
        # LIKE is the quicker, but knows the letter case of ASCII only.
        like = "%".join(re.findall("[A-Za-z0-9]+", phrase))
        glob = "*".join("".join(f"[{''.join(_cases(letter))}]" for letter in word) for word in words)
        self.operator = "LIKE" if phrase.isascii() else "GLOB"
        super().__init__(text, Value(f"%{like}%" if phrase.isascii() else f"*{glob}*"))

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        if connection.vendor != "sqlite":
            return "TRUE", ()
        return super().as_sql(
            compiler, connection, template="(%(expressions)s)", arg_joiner=f" {self.operator} "
        )


def contains(field: str, phrase: str) -> Q | None:
    """Ignores letter case, line breaks and the style of quotes. None if the phrase is too short."""
    if len(phrase) < MIN_LENGTH:
        return None
    phrase, text = phrase[:MAX_LENGTH], as_text(field)
    pattern = WITHIN_TEXT + SPACE.join("".join(map(_any_form_of, word)) for word in phrase.split())
    return Q(MayContain(text, phrase), Regex(text, pattern))


def _cases(character: str) -> list[str]:
    """Spelt out, since what a database takes for the same letter depends on its locale."""
    forms = {character, character.lower(), character.upper(), character.upper().lower()}
    return sorted(form for form in forms if len(form) == 1)


def _any_form_of(character: str) -> str:
    forms = next((group for group in (APOSTROPHES, QUOTES) if character in group), None) or _cases(character)
    return f"(?:{'|'.join(re.escape(dumps(form)[1:-1]) for form in forms)})"
