"""A model that is asked to go on after an interruption."""

import pytest

from agents_app.wire.composer import Composer
from agents_app.wire.messages import text_of
from agents_app.wire.repetition import without_repetition
from agents_app.wire.reply import Reply

OPENING = "Thank you for asking about your order. It "
ROW = "- One large teapot from the catalogue, number "


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("written", "said", "expected"),
    [
        ("Your order", " ships today.", "Your order ships today."),
        ("Your order", "Your order ships today.", "Your order ships today."),
        ("\nYour ord", " Your order ships today.", "\nYour order ships today."),
        ("Your order ships.", "Your order ships.", "Your order ships."),
        ("Your order is here. ", "Your refund is not.", "Your order is here. Your refund is not."),
        (f"{OPENING}ships", f"{OPENING}left today.", f"{OPENING}ships\n\nIt left today."),
        (f"{OPENING}ships", OPENING[:-4], f"{OPENING}ships"),
        # A model that goes on may say the same again.
        (f"{ROW}1\n", f"{ROW}2\n", f"{ROW}1\n{ROW}2\n"),
        (f"{OPENING}ships.", f" {OPENING}left.", f"{OPENING}ships. {OPENING}left."),
        ("Yes. Am I sure?", " Yes.", "Yes. Am I sure? Yes."),
        ("Tea!\nTea!\n", "Tea!\nTea!\nTea!\n", "Tea!\n" * 5),
        ("1", "1 cups", "11 cups"),
        ("*", "*Note**", "**Note**"),
        (f"{ROW}1\n{ROW}2\n", f"{ROW}3\n", f"{ROW}1\n{ROW}2\n{ROW}3\n"),
        ("Your order", "", "Your order"),
    ],
)
async def test_only_what_is_new_is_added(written, said, expected, size):
    async def step():
        yield {"type": "start-step"}
        yield {"type": "text-start", "id": "new"}
        for start in range(0, len(said), size):
            yield {"type": "text-delta", "id": "new", "delta": said[start : start + size]}
        yield {"type": "text-end", "id": "new"}

    Composer(reply := Reply("r"), len, continuation=False, resumed=False).add(written)
    composer = Composer(reply, len, continuation=False, resumed=True)
    async for chunk in without_repetition(written, step(), lambda: None):
        composer.add(chunk)
        assert text_of(reply.message).startswith(written)  # Clients and messengers have shown it.
    composer.finish()
    assert text_of(reply.message) == expected


async def test_a_repeat_that_breaks_off_adds_nothing():
    async def step():
        yield {"type": "text-delta", "id": "new", "delta": "Your"}
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await anext(without_repetition("Your order", step(), lambda: None))
