import re
from itertools import accumulate

import pytest
from chat_sdk.emoji import convert_emoji_placeholders
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from chat_state.bridge.mentions import escape as escape_mentions
from chat_state.bridge.pages import SETTLED, page_at

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=40)


def split(text, limit):
    start = 0
    while start < len(text):
        page = page_at(text, start, is_whole=True, limit=limit, length=len)
        yield text[start : page.end], page.markdown
        start = page.end


@quick
@given(texts_of("<", "!", "@", "<!", "chan", "nel", "here", "HERE", ">", " ", ".", "x", "\ud83d", "\ude00"))
def test_no_way_of_chunking_lets_a_broadcast_through_or_takes_text_back(pieces):
    whole = escape_mentions("".join(pieces), is_whole=True)
    assert not re.search(r"<!(channel|here)|@(channel|here)( |>|$)", whole, re.IGNORECASE)
    assert all(whole.startswith(escape_mentions(text, is_whole=False)) for text in accumulate(pieces))


@settings(quick, max_examples=150)
@given(
    texts_of(
        "@", "ann", "@ann", "`", "```", "\n```\n", "\n", " ", "\\", "&#64;", "- ", "~~~", "<b>", "tg", ":"
    )
)
def test_no_name_is_left_outside_code_however_the_text_is_chunked(pieces):
    whole = escape_mentions("".join(pieces), is_whole=True)
    inlines = [child for token in MarkdownIt().parse(whole) for child in token.children or []]
    assert not any(re.search(r"(?<!\w)@\w", each.content) for each in inlines if each.type == "text")
    assert all(
        whole.startswith(escape_mentions(text, is_whole=False)) for text in accumulate("".join(pieces))
    )


@pytest.mark.parametrize(
    "marked",
    [
        "@|ann, _@|ann_ and @|**ann**",
        "`<|@U1>` <|@|U1> <|@|!1> <|users/1> <|at>Ann</at>",
        "[Ann](tg|://user?id=1) &|#64;ann",
        "ann@x.example, 3 @ $2 and https://x.example/@ann",
        "`npm i @scope/name`\n```py\n@property\n```\n1. So:\n   ```\n   @cache\n   ```",
        "```\n@|unclosed",
        "<div>`@|ann`</div>",
        '<|TG-button type="callback_data" data="x">More</TG-button>',
    ],
)
def test_a_mention_is_broken_and_code_addresses_and_links_are_not(marked):
    assert escape_mentions(marked.replace("|", ""), is_whole=True) == marked.replace("|", "\u200b")


def test_code_that_a_page_break_turns_into_prose_mentions_nobody():
    _, second = (page for _, page in split("x" * 190 + " `a b c d @ann`", 200))
    assert second.endswith("@\u200bann`")


def test_the_sdks_placeholders_cannot_spell_a_broadcast():
    text = "@every{{emoji:one}}"
    whole = escape_mentions(text, is_whole=True)
    assert convert_emoji_placeholders(whole, "discord").replace("\u200b", "") == text
    assert all(whole.startswith(escape_mentions(so_far, is_whole=False)) for so_far in accumulate(text))


@quick
@given(texts_of("word ", "x" * 150, "A sentence. " * 5, "\n", "\n\n", "\n```py\n", "\n```\n"))
def test_pages_fit_and_lose_nothing_and_what_was_shown_early_stays(pieces):
    text = "".join(pieces)
    pages = list(split(text, 200))
    assert "".join(taken for taken, _ in pages) == text
    assert all(taken in markdown and len(markdown) <= 200 for taken, markdown in pages)
    for so_far in accumulate(pieces):
        early = page_at(so_far, 0, is_whole=False, limit=200, length=len)
        assert pages[0][1].startswith(early.markdown[: int(200 * SETTLED)])


def test_a_code_block_is_closed_and_opened_again_across_pages():
    first, second = (page for _, page in split("Try:\n```py\n" + "print(1)\n" * 30 + "```\nDone.", 200))
    assert first.endswith("print(1)\n```")
    assert second.startswith("```py\nprint(1)\n")
    assert second.endswith("print(1)\n```\nDone.")
