"""Reads addresses and message ids out of headers."""

import re
from email.message import Message

from agents_app.mail.lenient import unfolded
from agents_app.wire.text import plain

# `getaddresses` gives a wrong address or none for a name with an "@", depending on Python's version.
_TOKEN = re.compile(r'\\.|"(?:\\.|[^"\\])*"|\((?:\\.|[^()\\])*\)|<[^<>]*>|[^\s",;:()<\\]+|.', re.S)
_ADDRESS = re.compile(r'(?:"[^"]*"|[^\s@"])+@[^\s@"]+')


def message_ids(header: str) -> list[str]:
    return re.findall(r"<[!-;=?-~]{1,900}>", header)


def addresses_in(value: str) -> list[str]:
    """The bare addresses, in lower case. One in angle brackets wins over the name before it."""
    mailboxes: list[list[str]] = [[]]
    for token in _TOKEN.findall(" ".join(plain(value).lower().split())):
        if token in (",", ";", ":"):
            mailboxes.append([])
        elif not token.startswith("("):
            mailboxes[-1].append(token)
    return [address for tokens in mailboxes if (address := _address(tokens))]


def _address(tokens: list[str]) -> str:
    # What precedes a colon is an obsolete route, or "mailto".
    bracketed = [token[1:-1].rpartition(":")[2].strip() for token in tokens if token[0] + token[-1] == "<>"]
    bare = "".join(tokens)
    candidates = bracketed[::-1] or [bare, *bare.split()]
    return next(filter(_ADDRESS.fullmatch, (each.strip("'<>") for each in candidates)), "")


def addresses(message: Message, *names: str) -> list[str]:
    # Not decoded first: an encoded name may hold a comma, or something that looks like an address.
    values = (unfolded(value) for name, value in message.raw_items() if name.lower() in names)
    return list(dict.fromkeys(address for value in values for address in addresses_in(value)))
