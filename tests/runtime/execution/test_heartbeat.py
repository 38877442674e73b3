"""The thread that renews leases. The crash tests cover what happens when it cannot."""

from uuid import uuid4

import pytest

from agents_app.models import Submission
from agents_app.models.leases import Lease
from agents_app.runtime.execution import heartbeat
from tests.support.processes import until
from tests.support.runner import outlast_the_lease


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_heartbeat_that_died_starts_with_the_next_turn(echo, gate, background, settings, monkeypatch):
    settings.AGENTS = {**settings.AGENTS, "LEASE_SECONDS": 0.5}
    with monkeypatch.context() as patch:
        patch.setattr(heartbeat, "interval", lambda: 1 / 0)
        with heartbeat.holding(Lease(Submission, 0, uuid4()), lambda: None):
            until(lambda: not heartbeat._thread.is_alive(), "the heartbeat to die")
    reply = background(echo("other").save_messages, "hold")
    gate.wait_until_reached()
    outlast_the_lease(echo("other").submissions.get())
    gate.open()
    assert reply.result().text == "re: hold"
