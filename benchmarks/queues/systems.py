"""Runs `ours.py` and `theirs.py` as processes, each on a new database of the same server."""

import json
import math
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple
from uuid import uuid4

import psycopg

from benchmarks.running import cpu_seconds
from tests.support.processes import ROOT, Process

_templates = {}  # Migrating takes longer than most of the runs.


class Result(NamedTuple):
    count: int
    seconds: float
    cpu: float
    """That of the Python process, without the database's."""

    @property
    def rate(self):
        return self.count / self.seconds

    def __str__(self):
        cpu = "" if math.isnan(self.cpu) else f" ({self.cpu / self.count * 1000:.2f} ms of CPU each)"
        return f"{self.rate:,.0f} a second{cpu}"


class System:
    FINISHED = ""
    """How much work has succeeded, and the seconds from the first one's start to the last one's end."""

    def __init__(self, server, folder):
        self.folder = folder
        if (kind := self.kind()) not in _templates:
            _templates[kind] = self._use_new_database(server, "template0")
            self.run("migrate")
        self._use_new_database(server, _templates[kind])

    def _use_new_database(self, server, template):
        name = f"bench_{uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        self.url = f"{server}/{name}".replace("postgres:", "postgresql:")
        return name

    def kind(self):
        return type(self)

    def command(self):
        raise NotImplementedError

    def run(self, *arguments):
        return subprocess.check_output([*map(str, [*self.command(), *arguments])], cwd=ROOT, text=True)

    def record(self, command, count, *arguments):
        """One thread records work, each piece in a commit of its own. No worker is running."""
        return Result(*json.loads(self.run(command, count, *arguments).splitlines()[-1]))

    def row(self, sql):
        with psycopg.connect(self.url) as connection:
            return connection.execute(sql).fetchone()

    def work_off(self, count, *commands, give_up_after=math.inf):
        """Starts the processes, and waits for that much work. Start-up is left out of the figures."""
        with ExitStack() as stack, psycopg.connect(self.url, autocommit=True) as connection:
            processes = []
            for command in commands:
                processes.append(Process([*self.command(), *command], self.folder / f"{uuid4().hex}.log"))
                stack.callback(processes[-1].kill)
            done, seconds, first = 0, 0, None
            while done < count and (seconds or 0) < give_up_after:
                time.sleep(0.2)
                assert all(p.popen.poll() is None for p in processes), [p.output for p in processes]
                done, seconds = connection.execute(self.FINISHED).fetchone()
                cpu = cpu_seconds(processes[0].popen.pid)
                first = first or (done and (done, cpu))
        each = (cpu - first[1]) / (done - first[0]) if done > first[0] else math.nan
        return Result(done, float(seconds), each * done)


class Ours(System):
    # A schedule's run is timed from when it is fired.
    FINISHED = """
        SELECT count(*) FILTER (WHERE status = 'completed'), extract(
            epoch FROM max(finished_at) - min(CASE kind WHEN 'schedule' THEN created_at ELSE started_at END)
        ) FROM agents_app_fiber
    """

    def __init__(self, server, folder, redis, code=ROOT):
        self._redis, self._code = redis, code
        super().__init__(server, folder)

    def kind(self):
        return "current" if self._code == ROOT else "released"

    def command(self):
        return [sys.executable, "-m", "benchmarks.queues.ours", self._code, self.url, self._redis.url]


class Theirs(System):
    FINISHED = """
        SELECT count(*), (max(updated_at) - min(started_at_epoch_ms)) / 1000.0
        FROM dbos.workflow_status WHERE status = 'SUCCESS'
    """

    def __init__(self, server, folder, python):
        self._python = python
        super().__init__(server, folder)

    def command(self):
        return [self._python, "-m", "benchmarks.queues.theirs", self.url]
