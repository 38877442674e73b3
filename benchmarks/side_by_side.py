"""This package and Cloudflare's runtime take turns under one client, on one scripted model.

ROUNDS is how many times (3), and ONLY a pattern for the measures: "streams", and those in node/drive.mjs.
PIN=1 keeps Daphne on one core.
"""

import os
import re
from statistics import median

import pytest

from benchmarks.running import (
    NODE_FOLDER,
    at_defaults,
    busy_and_stolen_ticks,
    child_named,
    drive,
    memory_mb,
    pin_to_one_core,
    stream,
)
from tests.support.processes import Process, free_port

ROUNDS = int(os.environ.get("ROUNDS", 3))
ONLY = os.environ.get("ONLY", "")
PIN = bool(os.environ.get("PIN"))
STREAMS = {"Cloudflare": 50, "embedded": 500, "celery": 300}
LABELS = {
    "first_p50": "Send to first token, p50 (ms)",
    "first_p99": "Send to first token, p99 (ms)",
    "lag_p50": "Lag per token, p50 (ms)",
    "one": "Turns a second, one conversation",
    "fifty": "Turns a second, 50 conversations",
    "long": "A turn on 1,000 messages (ms)",
    "memory": "Memory after the round (MB)",
    "streams_p50": "Lag among many streams, p50 (ms)",
    "streams_p99": "Lag among many streams, p99 (ms)",
    "streams_cpu": "CPU per token among them (µs)",
}


@pytest.fixture
def peer(node, mock_llm, tmp_path):
    port = free_port()
    command = [node, NODE_FOLDER / "peer.mjs", port, mock_llm.partition("@")[2], tmp_path / "peer"]
    server = Process(command, tmp_path / "peer.log")
    server.url = f"http://127.0.0.1:{port}"
    yield server.wait_for(lambda: "Ready" in server.output, "workerd")
    server.kill()


@pytest.mark.timeout(3600)
def test_side_by_side(deployment, mock_llm, node, peer, monkeypatch):
    monkeypatch.setenv("TEST_SITE_ALONE", "1")
    web = at_defaults(deployment, mock_llm)
    if PIN:
        pin_to_one_core(web.popen.pid)
    # For Cloudflare that is workerd alone, without the Node process that starts it.
    workerd = child_named("workerd", peer.popen.pid)
    site = [process.popen.pid for process in deployment.processes]
    servers = {"Cloudflare": (peer.url, [workerd]), deployment.agents["RUNNER"]: (web.url, site)}
    rounds = {name: [] for name in servers}
    before = busy_and_stolen_ticks()
    for _ in range(ROUNDS):
        found = drive(node, [url for url, _ in servers.values()], ONLY)
        for (name, (_, pids)), figures in zip(servers.items(), found, strict=True):
            rounds[name].append({**figures, "memory": memory_mb(*pids)})
    # Afterwards, so that memory is compared at equal loads.
    for number in range(ROUNDS if re.search(ONLY, "streams") else 0):
        for name, (url, pids) in servers.items():
            rounds[name][number].update(stream(node, url, STREAMS[name], pids))
    names = " | ".join(f"{name}, {STREAMS[name]} streams" for name in servers)
    print(f"\n| Median of {ROUNDS} rounds | {names} | Ratio |\n|---|--:|--:|--:|")
    for key in filter(rounds["Cloudflare"][0].__contains__, LABELS):
        theirs, ours = (median(figures[key] for figures in side) for side in rounds.values())
        print(f"| {LABELS[key]} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} |")
    busy, stolen = (now - then for now, then in zip(busy_and_stolen_ticks(), before, strict=True))
    print(f"\nThe host withheld {stolen / (busy + stolen):.0%} of the CPU time that was asked for.")
