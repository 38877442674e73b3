"""A site on a WSGI server, with `manage.py agents run` and no broker."""

import json
import signal
from datetime import timedelta
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from agents_app.models import Process
from tests.processes.agents import Reciter, mark
from tests.support.processes import free_port, until
from tests.support.runner import texts


def test_it_says_that_no_runner_is_alive_and_streams_once_one_is(deployment, django_user_model):
    def post(route, body):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        url = f"http://127.0.0.1:{port}/agents/reciter/c/{route}"
        return urlopen(Request(url, json.dumps(body).encode(), headers), timeout=60)

    def chat(text):
        return post(
            "chat", {"messages": [{"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}]}
        )

    def read_until(stream, last):
        said = ""
        while not said.endswith(last):
            line = stream.readline()
            assert line, said
            chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            said += chunk.get("delta", chunk.get("errorText", ""))
        return said

    deployment.redis, deployment.agents["RUNNER"], port = None, "embedded", free_port()
    owner = django_user_model.objects.create(username="ada")
    agent = Reciter.create("c", owner=owner)
    token = agent.issue_token(owner)
    server = deployment.start("-m", "django", "runserver", "--noreload", port).wait_for_port(port)

    assert post("submissions", {"messages": "10"}).status == 202
    server.wait_for_output("No runner is alive. Start `manage.py agents run`")
    with pytest.raises(HTTPError) as refused:
        chat("11")
    assert (refused.value.status, "No runner" in json.load(refused.value)["error"]) == (503, True)

    runner = deployment.start("-m", "django", "agents", "run")
    until(lambda: Process.objects.has_runner() and not agent.submissions.open().exists(), "the first turn")
    with chat("4") as stream:
        assert read_until(stream, "3") == "0123"
        assert runner.terminate(signal.SIGTERM) == 0
        Process.objects.update(seen_at=timezone.now() - timedelta(minutes=1))
        agent.set_state({"wakes": "the stream"})
        assert "Your message is stored" in read_until(stream, ".")

    mark("go on")
    runner.start()
    until(lambda: not agent.submissions.open().exists(), "the second turn")
    assert texts(agent) == ["10", "0123456789", "4", "0123456789"]
    assert runner.terminate(signal.SIGINT) == 0
    assert "Traceback" not in server.output + runner.output


def test_with_celery_the_command_refuses_to_start(settings, monkeypatch):
    settings.AGENTS = {**settings.AGENTS, "RUNNER": "celery"}
    monkeypatch.setattr("agents_app.checks.refuse_to_start_on_errors", lambda: pytest.fail("It went on."))
    with pytest.raises(CommandError, match="no schedule would fire"):
        call_command("agents", "run", skip_checks=True)
