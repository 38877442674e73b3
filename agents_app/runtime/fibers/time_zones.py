"""Reads a time zone's name. A hint for a wrong one is right or absent, since people follow hints."""

import re
from difflib import get_close_matches
from functools import cache
from zoneinfo import available_timezones

from agents_app.exceptions import InvalidInput

# Only those with one common meaning, unlike CST, IST and BST.
_ABBREVIATIONS = {
    **dict.fromkeys(["pst", "pdt", "pt"], "America/Los_Angeles"),
    **dict.fromkeys(["mdt", "mt"], "America/Denver"),
    **dict.fromkeys(["edt", "et"], "America/New_York"),
    "cest": "CET",
    "jst": "Asia/Tokyo",
    "z": "UTC",
}


def name_of(tz: object) -> str:
    zones, name = _zones(), str(tz).strip().lower()
    if name in zones:
        return zones[name]
    hint = zones.get(_meant(name).lower())
    advice = f"Did you mean {hint!r}?" if hint else "Give its IANA name, in the form 'Region/City'."
    raise InvalidInput(f"{tz!r} is not a time zone. {advice}")


def _meant(name: str) -> str:
    if offset := re.fullmatch(r"(?:utc|gmt)? ?([+-])0?([0-9]{1,2})(?::?00)?", name):
        return f"Etc/GMT{'-' if offset[1] == '+' else '+'}{offset[2]}"  # These names have the opposite sign.
    if name in _ABBREVIATIONS:
        return _ABBREVIATIONS[name]
    # Only the city is compared: by their whole names, Europe/Bern is close to Europe/Berlin.
    region, _, city = name.replace(" ", "_").rpartition("/")
    places = [zone for zone in _zones() if "/" in zone and not zone.startswith("etc/")]
    cities = {zone.rpartition("/")[2] for zone in places if zone.startswith(region)}
    close = get_close_matches(city, cities, n=1, cutoff=0.85 if region else 1)
    matches = [zone for zone in places if zone.startswith(region) and [zone.rpartition("/")[2]] == close]
    return matches[0] if len(matches) == 1 else ""


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
