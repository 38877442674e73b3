"""Renders a reply's Markdown, at a cost in proportion to its length."""

import re
from contextlib import suppress
from typing import Any

from django.utils.html import format_html
from markdown_it import MarkdownIt
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline

MAX_LENGTH = 200_000  # Characters. Parsing holds the interpreter, so a longer text is shown as it is.
# A step is a rule tried or a token made. Prose takes one for ten characters, and a dense table three for one.
STEPS_PER_CHARACTER = 4
MAX_STEPS = 100_000

_SAFE_LINK = re.compile(r"(https?|mailto|tel):|[^:]*([/?#]|$)", re.IGNORECASE)


class _TooCostly(Exception):
    """The text has used up its steps."""


def _spend(env: Any, steps: float = 1, *, tokens: int = 0) -> None:
    env["steps"] -= steps
    if env["steps"] < tokens:
        raise _TooCostly


def _count_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    _spend(state.env, tokens=len(state.tokens))  # A table fills in the cells that its rows lack.
    return False


def _count_inline(state: StateInline, silent: bool) -> bool:
    _spend(state.env)
    return False


class _Inline(ParserInline):
    def skipToken(self, state: StateInline) -> None:
        _spend(state.env)  # Each `[` looks ahead this way for its `]`.
        super().skipToken(state)


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


def _fit_for_a_page(state: StateCore) -> None:
    for token in state.tokens:
        if token.type in ("heading_open", "heading_close"):  # Below the page's title and the widget's.
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        elif style := token.attrs.pop("style", None):  # A strict Content-Security-Policy forbids it.
            token.attrs["data-align"] = str(style).removeprefix("text-align:")
        for child in token.children or []:
            if child.type == "link_open":
                # A reference repeats its address and title wherever it is used.
                _spend(state.env, sum(len(str(value)) for value in child.attrs.values()) / 10)
                child.attrs.update(target="_blank", rel="noopener noreferrer nofollow")


# Raw HTML and images stay text: a model can be talked into writing either.
_markdown = _Markdown("js-default", {"breaks": True})
_markdown.inline = _Inline()
_markdown.disable("image")
_markdown.block.ruler.before(
    "table", "count", _count_block, {"alt": ["paragraph", "reference", "blockquote", "list"]}
)
_markdown.inline.ruler.before("text", "count", _count_inline)
_markdown.core.ruler.push("fit_for_a_page", _fit_for_a_page)


def render(text: str) -> str:
    if len(text) <= MAX_LENGTH:
        with suppress(_TooCostly):
            return str(
                _markdown.render(text, {"steps": min(100 + STEPS_PER_CHARACTER * len(text), MAX_STEPS)})
            )
    return format_html("<pre>{}</pre>", text)
