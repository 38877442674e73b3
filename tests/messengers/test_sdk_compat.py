from types import SimpleNamespace

import pytest

from chat_state.bridge import compat


def test_replacing_a_name_that_the_sdk_has_dropped_warns():
    with pytest.warns(RuntimeWarning, match=r"chat-sdk has no SimpleNamespace\._enrich_links"):
        compat.slack_skip_link_previews(SimpleNamespace())


def test_reading_a_name_that_the_sdk_has_dropped_warns_and_does_not_guess():
    with pytest.warns(RuntimeWarning, match="_secret_token"), pytest.raises(AttributeError):
        compat.telegram_uses_signed_webhooks(SimpleNamespace(_mode="webhook"))
