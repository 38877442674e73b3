"""A process that is given more than it should take."""

import json
import socket
from http.client import HTTPConnection, IncompleteRead

import pytest

from agents_app.models import Submission
from tests.live.visitors import Gate, Visitor, message
from tests.processes.agents import Flood
from tests.site.agents import ProbeChat
from tests.support.processes import until


def test_live_turns_past_the_limit_wait_in_the_queue_and_start_in_order(deployment, mock_llm):
    def statuses():
        return list(Submission.objects.order_by("pk").values_list("status", flat=True))

    deployment.agents.update(MODEL=mock_llm, MAX_LIVE_TURNS=2, RUNNER="embedded")
    web, gates = deployment.web(), [Gate(mock_llm) for _ in range(4)]
    visitors = [Visitor(web, ProbeChat(str(number)), None, None) for number in range(4)]
    tabs = [visitor.tab() for visitor in visitors]
    for tab, gate in zip(tabs, gates, strict=True):
        tab.ask(gate.prompt())
        tab.probe()
    for tab in tabs[:2]:
        tab.reach(3)
    assert statuses() == ["running", "running", "pending", "pending"]
    gates[0].open()
    tabs[2].reach(3)
    assert statuses() == ["completed", "running", "running", "pending"]
    for gate in gates[1:]:
        gate.open()
    for tab, visitor in zip(tabs, visitors, strict=True):
        assert "outcome" not in tab.end_of()
        assert tab.tokens == list(range(6))
        visitor.leave()


def test_a_reader_of_events_that_stops_reading_is_cut_off(deployment):
    """`Flood` says 24 MB, far more than the network holds."""
    web = deployment.web()
    reader = HTTPConnection("127.0.0.1", web.port)
    reader.sock = socket.socket()
    reader.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
    reader.sock.connect(("127.0.0.1", web.port))
    headers = {"Content-Type": "application/json"}
    reader.request("POST", "/agents/flood/c/chat", json.dumps({"messages": [message("Go")]}), headers)
    response = reader.getresponse()
    assert response.status == 200
    until(lambda: Submission.objects.get().status == "completed", "the turn")
    until(lambda: "has stopped reading" in web.output, "the cut")
    with pytest.raises((IncompleteRead, ConnectionResetError)):
        response.read()
    reader.close()
    again = Visitor(web, Flood("c"), None, None).post("chat", {"messages": [message("Again")]})
    assert again.text.count("x" * 1000) == 24_000
    assert again.text.endswith("data: [DONE]\n\n")
