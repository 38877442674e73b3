"""The test site as real processes, on the database that the test itself uses."""

import json
import os
import subprocess
import sys
from itertools import count
from tempfile import TemporaryFile

import pytest
from django.db import connection
from django.test import Client

from tests.support.forking import quickly
from tests.support.processes import ROOT, Process, free_port

FAST = {"LEASE_SECONDS": 2, "POLL_SECONDS": 0.1, "SHUTDOWN_SECONDS": 0.5, "TICK_SECONDS": 1}


class Deployment:
    def __init__(self, folder, redis):
        self.redis = redis
        self.agents = {**FAST, "RUNNER": "celery" if redis else "embedded"}
        """The AGENTS setting of the processes that are started from now on."""
        self.launch = quickly
        self.processes = []
        self.folder = folder
        self._numbers = count()

    @property
    def environment(self):
        database = connection.settings_dict
        url = f"sqlite:///{database['NAME']}"
        if connection.vendor == "postgresql":
            url = "postgres://{USER}@{HOST}:{PORT}/{NAME}".format(**database)
        return {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.site.settings",
            "PYTHONPATH": str(ROOT),
            "TEST_SITE_DATABASE": url,
            "TEST_SITE_REDIS": self.redis.url if self.redis else "",
            "TEST_SITE_AGENTS": json.dumps(self.agents),
        }

    def start(self, *arguments):
        log = self.folder / f"process-{next(self._numbers)}.log"
        process = Process([sys.executable, *arguments], log, launch=self.launch, env=self.environment)
        self.processes.append(process)
        return process

    def web(self, *options):
        """Daphne. `url` and `port` stay the same across `kill` and `start`."""
        port = free_port()
        sizes = ["--websocket-max-message-size", 2**25, "--websocket-max-frame-size", 2**25]
        options = ["-b", "127.0.0.1", "-p", port, *sizes, *options]
        web = self.start("-m", "daphne", *options, "tests.site.asgi:application")
        web.port, web.url = port, f"http://127.0.0.1:{port}"
        return web.wait_for_port(port)

    def worker(self, pool="threads"):
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "-l", "info"]
        worker = self.start("-m", "celery", "-A", "tests.site", "worker", "-P", pool, "-c", 2, *quiet)
        return worker.wait_for(lambda: " ready." in worker.output, "a worker")

    def beat(self):
        beat = self.start("-m", "celery", "-A", "tests.site", "--skip-checks", "beat", "-l", "info")
        return beat.wait_for(lambda: "Sending due task agents_app.tick" in beat.output, "the first tick")

    def runner(self):
        """Whichever process runs queued turns in this runner mode."""
        return self.worker() if self.redis else self.web()

    def manage(self, *arguments, input=""):
        command = [sys.executable, "-m", "django", *arguments]
        with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            stdin.write(input)
            stdin.seek(0)
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            status = self.launch(command, cwd=ROOT, env=self.environment, **streams).wait(120)
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


def session_cookie(user):
    client = Client()
    client.force_login(user)
    return client.cookies["sessionid"].value


@pytest.fixture
def deployment(transactional_db, request, tmp_path):
    """Embedded when the tests run on SQLite, and on Celery and Redis when they run on PostgreSQL."""
    redis = request.getfixturevalue("redis") if connection.vendor == "postgresql" else None
    site = Deployment(tmp_path, redis)
    yield site
    for process in site.processes:
        process.kill()
        if request.session.testsfailed or request.config.getoption("capture") != "no":
            print(process.output[-6000:])  # Shown if the test failed.
