"""A broker that is hung or gone holds up no caller, and gets notices again once it is back."""

import base64
import json
import signal
import threading

import pytest
from celery import Celery
from redis import Redis

from agents_app.runtime.process import dispatch
from tests.support.processes import until


@pytest.fixture
def notify(redis, settings, monkeypatch):
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "celery"}
    monkeypatch.setattr(dispatch, "BROKER_TIMEOUT", 0.2)
    monkeypatch.setattr(dispatch, "current_app", Celery(broker=redis.url, set_as_current=False))
    monkeypatch.setattr(dispatch, "local_runner", None)
    monkeypatch.setattr(dispatch, "_publisher", dispatch._Publisher())
    return lambda conversation: dispatch.notify(dispatch.Queue(conversation))


def notified(redis):
    with Redis(port=redis.port) as client:
        bodies = [json.loads(task)["body"] for task in client.lrange("celery", 0, -1)]
    return {notice[0] for body in bodies for notice in json.loads(base64.b64decode(body))[0]}


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["hung", "gone"])
def test_notices_go_out_again_after_the_broker_has_failed(transactional_db, redis, notify, caplog, fault):
    def failures():
        return [record for record in caplog.records if "The broker is failing" in record.message]

    notify(1)
    until(lambda: notified(redis) == {1}, "the first notice")
    redis.send(fault)
    notify(2)  # On a connection that is open.
    until(failures, "the publisher to give up")
    notify(3)  # And on a new one.
    until(lambda: len(failures()) == 2, "it to give up again")
    assert threading.get_ident() not in {record.thread for record in failures()}

    if fault == signal.SIGSTOP:
        redis.send(signal.SIGCONT)
    else:
        redis.start().wait_for_port(redis.port)
    notify(4)
    until(lambda: 4 in notified(redis), "a notice after the fault")
