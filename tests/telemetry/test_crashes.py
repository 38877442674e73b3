import json

import pytest

from tests.processes.agents import Reporting
from tests.support.processes import until
from tests.support.telemetry import outline


def lines_of(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


@pytest.mark.postgres
def test_a_trace_goes_through_the_broker_and_outlives_a_killed_worker(
    otel, deployment, tmp_path, monkeypatch
):
    def recoveries():
        [resource] = lines_of(tmp_path / "metrics")[-1]["resource_metrics"]
        found = [m for m in resource["scope_metrics"][0]["metrics"] if m["name"] == "agents.work.recovered"]
        return [
            (p["attributes"]["agents.work.kind"], p["value"]) for m in found for p in m["data"]["data_points"]
        ]

    monkeypatch.setenv("TEST_SITE_TELEMETRY", str(tmp_path))
    monkeypatch.setenv("TEST_SITE_FLAG", str(tmp_path / "died"))
    deployment.agents.update(MAIL_DOMAIN="example.org", LEASE_SECONDS=1)
    first = deployment.worker()
    with otel.span("view"):
        Reporting("c").submit_messages("plain")
    assert first.popen.wait(60) == -9
    deployment.worker()
    until(lambda: "_deliver_email" in (tmp_path / "spans").read_text(), "the delivery", timeout=60)

    spans = [*otel.spans, *lines_of(tmp_path / "spans")]
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert [line.replace("function::call_three_tools", "model") for line in outline(spans)] == [
        "view",
        "  invoke_agent reporting",
        "    execute_tool plain",
        "    execute_tool after",
        "    chat model",
        "    hook reporting.on_chat_response",
        "      delivery reporting._deliver_email",
        "? > chat model",  # The first attempt's own span died with its process.
        "? > execute_tool before",
    ]
    attributes = {span["name"]: span["attributes"] for span in spans}
    assert attributes["invoke_agent reporting"]["agents.attempt"] == 2
    assert attributes["execute_tool plain"]["error.type"] == "interrupted"
    assert until(recoveries, "the metrics") == [("turn", 1)]
