"""Cloudflare's and Vercel's published React hooks, unmodified, against real servers."""

import subprocess

import pytest

from agents_app.wire.files import data_url
from tests.live.visitors import fresh, message
from tests.site.agents import Lobby
from tests.support.node import NODE_FOLDER


@pytest.fixture
def passes(node, web):
    """Runs a script of tests/node, and counts its scenarios."""

    def run(script, *arguments):
        command = [node, script, "--url", web.url, *arguments]
        done = subprocess.run(command, cwd=NODE_FOLDER, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.count("PASS")

    return run


@pytest.fixture
def model(gate):
    return ["--model", f"http://{gate.host}"]


def test_the_hooks_work_in_every_scenario(passes, model):
    assert passes("conform.mjs", *model) == 21


def test_overlapping_sends_follow_the_agents_policy(passes, model):
    assert passes("concurrency.mjs", *model) == 9


def test_the_stock_use_chat_works_over_server_sent_events(passes, model):
    assert passes("use-chat.mjs", *model) == 9


def test_both_show_a_persons_reply_and_cannot_remove_it(passes):
    assert passes("handover.mjs") == 2


def test_the_hook_passes_the_sites_own_token(passes, new_user):
    agent = Lobby.create(fresh(), owner=(user := new_user()))
    part = {"type": "file", "mediaType": "image/png", "url": data_url("image/png", bytes(20_000))}
    agent.persist_messages([message("", parts=[part])])
    token = user.groups.create(name=f"{fresh()}+/=").name
    assert passes("token.mjs", "--agent", "lobby", "--name", agent.name, "--token", token) == 2


def test_the_hook_shows_recovery_after_its_runner_is_killed(passes, model, start_web):
    doomed = start_web(LIVE_TURNS_IN_WEB=True)
    assert passes("recovery.mjs", *model, "--runner", doomed.url, "--pid", str(doomed.popen.pid)) == 1
