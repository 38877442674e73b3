"""Turns an HTML body into text, with quotes marked by ">" as in a plain-text mail."""

import re
from collections.abc import Iterator, Mapping
from html import escape

from inscriptis import get_text
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_properties import Display
from inscriptis.model.config import ParserConfig
from inscriptis.model.html_element import HtmlElement
from inscriptis.model.tag import CustomHtmlTagHandlerMapping
from lxml.etree import HTMLParser

MAX_DEPTH = 10_000  # The parser searches all open elements for each end tag.
MAX_TREE_DEPTH = 100
MAX_QUOTE_MARKS = 10
_QUOTE_START, _QUOTE_END = "\ufdd0", "\ufdd1"  # Unicode reserves them for a program's own use.

# Mail uses tables for layout. Drawn as a grid, the lines of neighbouring cells would be interleaved.
_NO_GRID = dict.fromkeys(["table", "tr", "td", "th"], lambda *args: None)
_BLOCKS = ("address", "blockquote", "center", "dd", "dt", "hr", "table", "tr")
# Margins would be drawn as spaces, as many on each line as the sender likes.
_KEPT_STYLES = re.compile(r"(?<![\w-])(?:display|white-space)\s*:[^;]*", re.IGNORECASE)
_CONFIG = ParserConfig(
    css={
        **CSS_PROFILES["strict"],
        **{tag: HtmlElement(display=Display.block) for tag in _BLOCKS},
        **{tag: HtmlElement(display=Display.inline, suffix=" ") for tag in ("td", "th")},
    },
    display_links=True,
    custom_html_tag_handler_mapping=CustomHtmlTagHandlerMapping(_NO_GRID, _NO_GRID),
)


def to_text(html: str) -> str:
    parser = HTMLParser(target=_OneDocument(), encoding="utf-8", huge_tree=True)
    parser.feed(re.sub(f"[{_QUOTE_START}{_QUOTE_END}]", "", html).encode())
    return "\n".join(_with_quote_marks(get_text(parser.close(), _CONFIG)))


def _with_quote_marks(text: str) -> Iterator[str]:
    depth = 0
    for line in text.splitlines():
        if _QUOTE_START in line or _QUOTE_END in line:
            depth = max(depth + line.count(_QUOTE_START) - line.count(_QUOTE_END), 0)
        else:
            yield (f"{'>' * min(depth, MAX_QUOTE_MARKS)} {line.lstrip()}" if depth else line).rstrip()


class _OneDocument:
    """A parser target that writes the HTML again as one shallow document.

    lxml's own tree leaves out whatever follows the first `</html>` or is nested 256 deep.
    """

    def __init__(self) -> None:
        self._pieces = ["<body>"]
        self._endings: list[str] = []  # What to write at the end of each open element.
        self._last_leaf = ""

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._endings) >= MAX_DEPTH:
            raise RecursionError
        if tag in ("html", "head", "body"):
            tag, attributes = "div", {"style": "display:none"} if tag == "head" else {}
        # Gmail indents the writer's own words with a blockquote that has no border.
        is_quote = tag == "blockquote" and "border:none" not in attributes.get("style", "").replace(" ", "")
        before, after = (f"<div>{_QUOTE_START}</div>", f"<div>{_QUOTE_END}</div>") if is_quote else ("", "")
        if style := attributes.get("style"):
            attributes = {**attributes, "style": ";".join(_KEPT_STYLES.findall(style))}
        written = "".join(
            f' {name}="{escape(value)}"' for name, value in attributes.items() if name.isalpha()
        )
        self._pieces += [self._last_leaf, before, f"<{tag}{written}>"]
        end_tag = "" if tag == "br" else f"</{tag}>"
        # As in a browser, elements that are nested too deeply become siblings.
        is_leaf = len(self._endings) >= MAX_TREE_DEPTH
        self._last_leaf = end_tag if is_leaf else ""
        self._endings.append(after if is_leaf else end_tag + after)

    def end(self, tag: str) -> None:
        self._pieces += [self._last_leaf, self._endings.pop()]
        self._last_leaf = ""

    def data(self, text: str) -> None:
        self._pieces.append(escape(text, quote=False))

    def close(self) -> str:
        return "".join(self._pieces)
