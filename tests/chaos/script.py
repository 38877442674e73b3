"""A turn's input, which tells the scripted model what to do, and the tokens that come of it."""

import re
from dataclasses import dataclass, fields
from urllib.parse import parse_qsl, urlencode

TOOLS = ("atomic", "idempotent", "plain")
TOKEN = re.compile(r"\[([\w.-]+) (\d+)@(\d+)\]")


@dataclass(frozen=True)
class Script:
    key: str
    """Names the turn in the whole run."""
    words: int = 2
    tools: str = ""
    """Called together, half way through the words. Separated by spaces."""
    then: str = "stop"
    """Or "fail", or "ramble" until it is cancelled, or "follow" up from the hook."""
    hold: str = ""
    """A tool, or "hook", whose first attempt waits until the site's gate is opened."""
    refusals: int = 0
    """How many of its requests the provider answers with 429."""

    def __str__(self):
        return f"<<{urlencode(vars(self))}>>"

    @classmethod
    def within(cls, text):
        if found := re.search("<<(.*)>>", text):
            values = dict(parse_qsl(found[1], keep_blank_values=True))
            return cls(**{field.name: field.type(values[field.name]) for field in fields(cls)})
        return None

    @property
    def follow_up(self):
        return Script(f"{self.key}.follow", self.words, self.tools)


def token(key, number, attempt):
    """No two attempts say the same, so a token that was lost and made again cannot pass for the first."""
    return f"[{key} {number}@{attempt}]"


def tokens_in(text):
    return [(key, int(number), int(attempt)) for key, number, attempt in TOKEN.findall(text)]
