import gc

import pytest

from agents_app.runtime.process import event_loop


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((700, 10, 10), (10_000, 0, 120)),
        ((50_000, 10, 10), (50_000, 0, 120)),
        ((5000, 50, 100), (10_000, 50, 100)),
        ((0, 10, 10), (0, 10, 10)),
    ],
)
def test_tuning_keeps_what_the_site_has_chosen(monkeypatch, before, after):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    usual = gc.get_threshold()
    try:
        gc.set_threshold(*before)
        event_loop.tune_garbage_collector()
        assert gc.get_threshold() == after
    finally:
        gc.set_threshold(*usual)
