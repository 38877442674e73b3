"""A request does not wait for long. Its sender is told to try again, and may."""

import pytest
from django.http import JsonResponse

from agents_app import Agent
from agents_app.models import Submission
from tests.runtime.process.conftest import no_connections

UNAVAILABLE = (503, "5", "application/json")
MAIL = "From: a@example.org\nTo: counter@agents.example.com\nMessage-ID: <1@example.org>\n\nHello"


@pytest.fixture
def ask(local, client, settings, background, short_busy_timeout):
    settings.AGENTS = {**settings.AGENTS, "MAIL_TOKEN": "token", "MAIL_DOMAIN": "agents.example.com"}

    class Counter(Agent):
        def authorize(self, user, action):
            return True

        def on_request(self, request):
            self.set_state({"called": True})
            return JsonResponse({})

        @classmethod
        def route_email(cls, email):
            return "c"

    first = Counter("c").submit_messages("Hello")

    def ask(path, method="POST"):
        is_mail = path == "mail"
        url = "/agents/mail" if is_mail else f"/agents/counter/c/{path.format(first.submission_id)}"
        body = MAIL if is_mail else '{"messages": "Hi"}'
        headers = {"Authorization": "Bearer token"} if is_mail else {}
        return background(client.generic, method, url, body, "application/json", headers=headers).result(30)

    return ask


def refused(response):
    return response.status_code, response.get("Retry-After"), response["Content-Type"]


def test_a_write_gets_a_503_and_is_taken_when_it_comes_again(ask, fault, request):
    paths = ["submissions", "submissions/{}/cancel", "hook", "mail"]
    if request.node.callspec.id == "locked":
        paths.remove("mail")  # It needs no lock.
    with fault():
        assert {path: refused(ask(path)) for path in paths} == dict.fromkeys(paths, UNAVAILABLE)
    assert Submission.objects.get().status == "pending"
    assert {ask(path).status_code for path in paths} == {200, 202}


@pytest.mark.postgres
def test_a_read_gets_a_503(ask):
    paths = ["get-messages", "chat/c/stream", "submissions/{}"]
    with no_connections():
        assert {path: refused(ask(path, "GET")) for path in paths} == dict.fromkeys(paths, UNAVAILABLE)
