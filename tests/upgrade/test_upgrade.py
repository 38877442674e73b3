"""Version 0.1.0 dies with work of each kind unfinished. Its database is migrated, and the work ends."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from uuid import uuid4

import psycopg
import pytest

from tests.messengers.standins.telegram import Telegram
from tests.support.forking import quickly
from tests.support.processes import ROOT, Process

pytestmark = pytest.mark.slow

RELEASE = "5c76801"


@pytest.fixture
def release(tmp_path):
    command = ["git", "archive", RELEASE, "agents_app", "chat_state"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip(f"the commit {RELEASE} (git fetch --unshallow)")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/site.db"
    server = request.getfixturevalue("postgres")
    name = f"upgraded_{uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


@pytest.fixture
def run(url, tmp_path):
    """Runs a stage of the site with each of the given versions' code, at once."""

    def run(stage, *versions):
        environment = {**os.environ, "UPGRADE_FOLDER": str(tmp_path)}
        with ExitStack() as stack:
            processes = []
            for code in versions:
                command = [sys.executable, "-m", "tests.upgrade.site", code, url, stage]
                log = tmp_path / f"{stage}-{code.name}.log"
                processes.append(Process(command, log, launch=quickly, env=environment))
                stack.callback(processes[-1].kill)
            for process in processes:
                assert process.popen.wait(90) == (-signal.SIGKILL if stage == "crash" else 0), process.output

    return run


@pytest.fixture
def telegram(monkeypatch, tmp_path):
    """None before Python 3.12, which messenger bots need."""
    if sys.version_info < (3, 12):
        yield None
        return
    server = Telegram()
    monkeypatch.setenv("TEST_SITE_TELEGRAM", server.url)
    requests = [(body.decode(), headers) for _, body, headers in map(server.message, ("one", "two"))]
    (tmp_path / "webhooks.json").write_text(json.dumps(requests))
    yield server
    server.stop()


def test_both_versions_work_side_by_side(release, run, tmp_path):
    run("migrate", ROOT)
    run("side_by_side", ROOT, release)
    seen = json.loads((tmp_path / "today.json").read_text())
    assert seen == json.loads((tmp_path / "release.json").read_text())
    asked, replies = seen["texts"][::2], seen["texts"][1::2]
    assert sorted(asked) == [
        f"{version} {number}" for version in ("release", "today") for number in range(10)
    ]
    assert [reply.partition(": ")[2] for reply in replies] == asked
    handed_over = ["a job", "a queue item", "the hook for release: a turn"]
    assert {f"release ran {work}" for work in handed_over} <= set(seen["effects"])
    hooks = [f"the hook for {reply}" for reply in replies]
    assert sorted(effect.partition(" ran ")[2] for effect in seen["effects"]) == sorted(handed_over + hooks)


def test_the_release_deletes_turns_that_have_rows_in_newer_tables(release, run):
    for stage, code in {"record_steps": ROOT, "erase_and_prune": release, "prune_steps": ROOT}.items():
        run(stage, code)


def test_the_release_works_on_the_new_schema_and_its_unfinished_work_ends_once(
    release, run, telegram, tmp_path
):
    for stage, code in {"crash": release, "migrate": ROOT, "work": release, "finish": ROOT}.items():
        run(stage, code)
    assert telegram is None or telegram.texts() == ["re: one", "re: two"]
    assert json.loads((tmp_path / "outcome.json").read_text()) == {
        "statuses": ["completed"],
        "effects": [
            "Refunded.",
            "drafted",
            "drafted and approved",
            "hook for re: hook",
            "hook for re: start",
            "job from halfway",
            "mail: first",
            "mail: once",
            "mail: re: hello",
            "mail: second",
            "new job",
            "ordered",
            "queued by a callback",
            "recovered",
            "reminded",
            "scheduled",
            "signal for re: watch",
        ],
        "texts": {
            "kept": ["stored"],
            "turn": ["begun", "re: begun", "next", "re: next"],
            "callback": ["one", "re: one", "two", "re: two"],
            "workflow": ["draft", "re: draft"],
            "meanwhile": ["new", "re: new"],
            "approval": ["refund", "Refunded."],
            "tool": ["order", "Ordered."],
            "start": ["start", "re: start"],
            "hook": ["hook", "re: hook"],
            "signal": ["watch", "re: watch"],
        },
        "schedules": [1, 1],
        "title": "stored",
        "links": ["ada", "subject"],
        "token": 200,
    }
