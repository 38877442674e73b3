"""Formats values for admin pages. Stored values may contain markup, NUL and lone surrogates."""

import json
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import Truncator
from django.utils.translation import gettext

from agents_app.wire.text import plain

MAX_CODE_CHARACTERS = 100_000


def pretty(value: object) -> str:
    return plain(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False))


def short(text: str, length: int = 70) -> str:
    return Truncator(" ".join(plain(text[: length * 4]).split())).chars(length)


def code(value: object) -> SafeString | None:
    if value in (None, ""):
        return None
    text = pretty(value)
    if (rest := len(text) - MAX_CODE_CHARACTERS) > 0:
        text = text[:MAX_CODE_CHARACTERS] + "\n" + gettext("[%s more characters]") % number(rest)
    return format_html('<pre class="agents-code" tabindex="0">{}</pre>', text)


def mono(text: str | None) -> SafeString | None:
    return format_html('<code class="agents-id">{}</code>', text) if text else None


def badge(status: str, label: object) -> SafeString:
    return format_html('<span class="agents-badge" data-status="{}">{}</span>', plain(status), label)


def status_of(row: Any) -> SafeString:
    return badge(row.status, row.get_status_display())


def noted(main: object, note: object) -> SafeString:
    """A table cell with a muted second line."""
    return format_html('{}<div class="agents-note">{}</div>', main, note or "")


def number(value: float) -> str:
    return formats.number_format(round(value), force_grouping=True)


def dollars(cost: Decimal | float | None) -> str:
    if cost is None:
        return gettext("no price")
    places = 2 if cost >= 1 or not cost else 4 if cost >= 0.001 else 6
    return "$" + formats.number_format(f"{cost:.{places}f}", force_grouping=True)


def span(length: timedelta | float) -> str:
    seconds = max(length.total_seconds() if isinstance(length, timedelta) else length, 0)
    units = [
        (2 * 86400, 86400, gettext("%s days")),
        (3600, 3600, gettext("%s h")),
        (60, 60, gettext("%s min")),
        (1, 1, gettext("%s s")),
    ]
    for least, size, text in units:
        if seconds >= least:
            return text % formats.number_format(f"{seconds / size:.1f}".removesuffix(".0"))
    return gettext("%s ms") % round(seconds * 1000)


def clock_time(instant: datetime, pattern: str, zone: tzinfo | None = None) -> str:
    local = instant.astimezone(zone) if zone else timezone.template_localtime(instant)  # type: ignore[attr-defined]
    return formats.date_format(local, pattern)


def moment(instant: datetime | None, zone: tzinfo | None = None) -> SafeString | None:
    """Formats a time to the second, so that it can be matched against logs."""
    if instant is None:
        return None
    pattern = "M j, H:i:s" if instant.year == timezone.now().year else "M j Y, H:i:s"
    shown, zoned = clock_time(instant, pattern, zone), clock_time(instant, "c", zone)
    return format_html('<time datetime="{}" title="{}">{}</time>', instant.isoformat(), zoned, shown)
