"""Rewrites the common spellings of a cron string into the one that cronsim reads."""

import re

from agents_app.exceptions import InvalidInput
from agents_app.wire.text import identifier

NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_DAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
# The values of each field whose ranges may wrap around.
_CYCLES = {0: range(60), 1: range(24), 3: range(1, 13), 4: range(7)}
_NAMES = {3: _MONTHS.split(), 4: _DAYS.split()}


def normalize(text: str) -> str:
    written = identifier(text, "A cron string").strip().upper()
    if written.startswith("@") and written not in NICKNAMES:
        raise InvalidInput(f"{text!r} is not one of {', '.join(NICKNAMES).lower()}.")
    if len(fields := NICKNAMES.get(written, written).split()) != 5:
        raise InvalidInput(
            f"{text!r} is neither a cron string, which has five fields (minute hour day month weekday), "
            "nor an ISO date such as '2030-01-31T09:00+01:00'."
        )
    terms = (
        ",".join(_term(each, number) for each in field.split(",")) for number, field in enumerate(fields)
    )
    return identifier(" ".join(terms), "A cron string")


def _term(term: str, field: int) -> str:
    if term == "?" and field in (2, 4):
        return "*"
    names = _NAMES.get(field, [])
    term = re.sub("[A-Z]+", lambda word: word[0][:3] if word[0] in names else word[0], term)
    if field not in _CYCLES or not (ends := re.fullmatch("([0-9A-Z]+)-([0-9A-Z]+)", term)):
        return term
    cycle = _CYCLES[field]
    numbers = {str(value): value for value in cycle} | {f"{value:02}": value for value in cycle}
    numbers |= {name[:3]: value for name, value in zip(names, cycle, strict=False)}
    if ends[1] not in numbers or ends[2] not in numbers or numbers[ends[1]] <= numbers[ends[2]]:
        return term
    # The range wraps around, as SAT-SUN does.
    return f"{numbers[ends[1]]}-{cycle[-1]},{cycle[0]}-{numbers[ends[2]]}"
