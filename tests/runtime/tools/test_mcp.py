import asyncio
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import pydantic_ai
import pytest
from celery.utils.log import LoggingProxy
from fastmcp.client.transports import StdioTransport
from mcp.server.mcpserver import MCPServer
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import DynamicToolset

from agents_app.runtime.tools import mcp_servers
from agents_app.runtime.tools.pending_calls import OUTCOME_UNKNOWN
from tests.runtime.tools.conftest import call, tool_parts
from tests.support.processes import until
from tests.support.runner import on_runner_loop

SERVER = str(Path(__file__).with_name("mcp_server.py"))


@pytest.fixture(autouse=True)
def close_connections(local):
    async def retire():
        connections = mcp_servers._pool()._connections
        for connection in connections.values():
            connection.closing = True
            connection.released.set()

    def close_all():
        on_runner_loop(retire)
        until(lambda: not open_connections())

    close_all()  # Other files' tests leave theirs in the pool.
    yield
    close_all()


def open_connections():
    return on_runner_loop(lambda: len(mcp_servers._pool()._connections))


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture
def http(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    started = []

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def start():
        started.append(subprocess.Popen([sys.executable, SERVER, tmp_path, str(port)]))
        until(listens)
        return started[-1]

    start.url = f"http://127.0.0.1:{port}/mcp"
    yield start
    for process in started:
        process.kill()
        process.wait()


def outcome(agent, name, **arguments):
    (part,) = tool_parts(agent.save_messages(call(name, **arguments)).message)
    return part.get("output", part.get("errorText"))


def test_over_stdio_one_process_serves_all_turns_until_it_dies_in_a_call(
    scripted, script, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "stderr", LoggingProxy(logging.getLogger("stderr")))  # As on a Celery worker.

    class Keeper(scripted):
        toolsets = [MCPToolset(StdioTransport(sys.executable, [SERVER, str(tmp_path)]), init_timeout=60)]

    first = outcome(Keeper("a"), "process")
    assert outcome(Keeper("b"), "process") == first
    assert outcome(Keeper("a"), "stock_count", item="tea") == 7
    assert "We do not sell that." in outcome(Keeper("a"), "stock_count", item="gin")
    assert Keeper("b").save_messages(call("photo")).message["parts"][2]["mediaType"] == "image/png"
    assert script.last_results[-1][1].data == b"\x89PNG-photo"

    assert outcome(Keeper("a"), "ship") == OUTCOME_UNKNOWN
    assert (tmp_path / "shipped").read_text() == "once"
    second = outcome(Keeper("a"), "process")
    assert is_running(second)
    assert second != first

    def expire():
        (connection,) = mcp_servers._pool()._connections.values()
        connection.released.set()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mcp_servers, "IDLE_SECONDS", 0)
        on_runner_loop(expire)
        until(lambda: not is_running(second))


def test_over_http_a_server_dies_in_a_call_stays_down_and_comes_back(scripted, script, tmp_path, http):
    class Keeper(scripted):
        toolsets = [MCPToolset(http.url, init_timeout=60)]

    keeper, first = Keeper("a"), http()
    assert outcome(keeper, "process") == first.pid
    assert outcome(keeper, "ship") == OUTCOME_UNKNOWN
    assert (tmp_path / "shipped").read_text() == "once"
    first.wait()

    assert outcome(keeper, "process") in (mcp_servers.UNREACHABLE, "There is no such tool.")
    assert (keeper.save_messages("Hello").text, script.last_tools) == ("ok", {})
    second = http()
    assert outcome(keeper, "process") == second.pid


def test_a_pydantic_agent_shares_the_pool_and_is_told_of_a_lost_call(scripted, tmp_path, http):
    class Keeper(scripted):
        pydantic_agent = pydantic_ai.Agent(toolsets=[MCPToolset(http.url, init_timeout=60)])

    server = http()
    assert (outcome(Keeper("a"), "process"), open_connections()) == (server.pid, 1)
    assert outcome(Keeper("a"), "ship") == OUTCOME_UNKNOWN
    assert (tmp_path / "shipped").read_text() == "once"


@pytest.mark.parametrize("dynamic", [False, True])
def test_connections_are_bounded_and_calls_wait_their_turn(scripted, monkeypatch, background, dynamic):
    monkeypatch.setattr(mcp_servers, "MAX_CONNECTIONS", 2)
    server = MCPServer("counter")

    @server.tool()
    async def connections() -> int:
        await asyncio.sleep(0)
        return len(mcp_servers._pool()._connections)

    class Tenant(scripted):
        def get_toolsets(self, turn):
            toolset = MCPToolset(server)
            return [DynamicToolset(lambda ctx: toolset.filtered(lambda *_: True)) if dynamic else toolset]

    turns = [background(outcome, Tenant(str(number)), "connections") for number in range(6)]
    assert {turn.result() for turn in turns} <= {1, 2}
    assert open_connections() == 2
