import sys

import pytest
from django.test import Client

from agents_app.models import Fiber, Submission
from agents_app.runtime.fibers import fiber_attempt
from tests.messengers.standins.slack import Slack
from tests.messengers.standins.telegram import Telegram
from tests.support.processes import until
from tests.support.runner import on_runner_loop

WORK_WITH_ANY_SDK = ["test_checks.py", "test_pages.py", "test_sdk_compat.py"]


class Skipped(pytest.Module):
    """Never imported, since it names what the older SDK lacks."""

    def collect(self):
        pytest.skip("Python 3.12 (for the messenger bridge)")


def pytest_pycollect_makemodule(module_path, parent):
    if sys.version_info < (3, 12) and module_path.name not in WORK_WITH_ANY_SDK:
        return Skipped.from_parent(parent, path=module_path)
    return None


@pytest.fixture
def telegram(monkeypatch):
    server = Telegram()
    monkeypatch.setenv("TEST_SITE_TELEGRAM", server.url)
    yield server
    server.stop()


@pytest.fixture
def slack(monkeypatch):
    server = Slack()
    monkeypatch.setenv("TEST_SITE_SLACK", server.url)
    yield server
    server.stop()


@pytest.fixture
def send(telegram, slack, local, monkeypatch, settings):
    """Calls a bot's webhook in this process. Neither side keeps to a platform's pace."""
    from chat_state.bridge import chats, platforms, posting

    settings.ROOT_URLCONF = "tests.messengers.urls"
    settings.AGENTS = {**settings.AGENTS, "POLL_SECONDS": 0.05}
    for name in ("PRIVATE_INTERVAL", "GROUP_INTERVAL"):
        monkeypatch.setattr(platforms.Telegram, name, 0)
    monkeypatch.setattr(platforms.Slack, "INTERVAL", 0)
    monkeypatch.setattr(posting, "READ_GAP", 0.01)
    monkeypatch.setattr(fiber_attempt, "backoff", lambda attempt, **limits: 0.01)
    telegram.seconds_between_writes = 0

    def send(request, bot="mynah", expect=200):
        adapter, body, headers = request
        response = Client(enforce_csrf_checks=True).generic(
            "POST", f"/messengers/{bot}/{adapter}", body, headers["Content-Type"], headers=headers
        )
        assert response.status_code == expect
        return response

    async def shut_down():
        while chats._chats:
            await (await chats._chats.popitem()[1].starting).shutdown()

    yield send
    on_runner_loop(shut_down)


def settle():
    def is_idle():
        # In this order, since a message's fiber makes a turn, and a turn makes a fiber.
        return not any(rows.objects.open().exists() for rows in (Fiber, Submission, Fiber))

    until(is_idle, "all work to end", timeout=90)
