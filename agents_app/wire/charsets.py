"""Turns the bytes of a mail or a file into text."""

import codecs

import webencodings

from agents_app.wire.text import plain

# Programs label anything as ASCII. The rest are Python codecs that are not charsets.
_IGNORED = {"ascii", "punycode", "raw-unicode-escape", "unicode-escape"}


def decode(data: bytes, label: str | None = None) -> str:
    """A byte-order mark decides first, and then the label. Other text is UTF-8 or Windows-1252."""
    if not data:
        return ""
    if encoding := _encoding(label or ""):
        return plain(webencodings.decode(data, encoding)[0])
    from bs4.dammit import UnicodeDammit  # It would take memory in every process.

    # Named, since detectors that guess from the content read a list of prices in pounds as Polish.
    return plain(UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "")


def _encoding(label: str) -> webencodings.Encoding | None:
    try:
        codec = codecs.lookup(label)
        b"a".decode(label, "replace")  # Raises for codecs such as zlib.
    except (LookupError, ValueError):
        return webencodings.lookup(label)
    if codec.name in _IGNORED:
        return None
    # Mail programs use labels as browsers do: "iso-8859-1" means Windows-1252, and "gb2312" means GBK.
    found = webencodings.lookup(label) or webencodings.lookup(codec.name)
    return found if found and found.name != "replacement" else webencodings.Encoding(codec.name, codec)
