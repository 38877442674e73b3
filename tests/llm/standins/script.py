"""What a stand-in can be told to answer. A reply is a list of parts, or a `Failure`."""

from dataclasses import dataclass, field
from enum import Enum, auto


class Cut(Enum):
    """How a stream stops short, either as a part of its own or halfway through another."""

    HANG = auto()  # Silence, until the client hangs up.
    DROP = auto()  # The connection is lost.
    END = auto()  # The body ends in good order, without the API's last events.
    ERROR = auto()  # An error event.


@dataclass(kw_only=True)
class Part:
    cut: Cut | None = None
    token_length: int | None = None


@dataclass
class Text(Part):
    text: str
    source: str | None = None


@dataclass
class Refusal(Part):
    text: str


@dataclass
class Thought(Part):
    text: str
    """Blank lines part the paragraphs of a summary."""


@dataclass
class Call(Part):
    name: str
    arguments: str = "{}"
    id: str | None = None


@dataclass
class Search(Part):
    """Anthropic's own web search. Without a result, the reply is paused there."""

    query: str
    found: str | None = None


@dataclass
class OutOfTokens(Part):
    """Ends the reply with the API's reason for that."""


@dataclass
class Filtered(Part):
    """Ends the reply as the API does when its content filter steps in."""


@dataclass
class Pings:
    """Opens a reply with nothing but keep-alives."""

    seconds: float


@dataclass
class Failure:
    """A whole reply, or an error event if it is a reply's last part."""

    status: int
    message: str = "It went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)
    type: str | None = None


def deltas(text, part):
    """The text in tokens, two by default, with the part's cut halfway."""
    length = part.token_length or max((len(text) + 1) // 2, 1)
    tokens = [text[start : start + length] for start in range(0, len(text), length)]
    if part.cut:
        tokens.insert((len(tokens) + 1) // 2, part.cut)
    return tokens
