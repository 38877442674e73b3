"""Throwaway programs on free loopback ports."""

import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.forking import spawn

ROOT = Path(__file__).resolve().parents[2]
# The names that each may have, and its Debian package.
PROGRAMS = {
    "PostgreSQL": (["initdb"], "postgresql"),
    "Redis": (["redis-server", "valkey-server"], "redis-server"),
    # The headless shell comes first, because the whole browser spends a second of CPU on each window.
    "Chromium": (
        ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"],
        "chromium-headless-shell",
    ),
    "nginx": (["nginx"], "nginx-light"),
}
PORTS_HELD = 50 if sys.platform == "linux" else 0

_holders = []


def missing(what):
    """Skip on a developer's machine. In CI, where everything is installed, that would hide a gap."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"This test needs {what}.", pytrace=False)
    pytest.skip(what)


def find(program):
    names, _ = PROGRAMS[program]
    debian = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    path = os.pathsep.join([os.environ["PATH"], *map(str, debian)])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def how_to_get(program):
    return f"{program} (apt install {PROGRAMS[program][1]})"


def program(name):
    return find(name) or missing(how_to_get(name))


def free_port():
    """On Linux it stays bound, so that nothing else is given it before its server starts, or between starts.

    A server can still listen there, because both sockets have SO_REUSEADDR.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    _holders.append(holder)
    if len(_holders) > PORTS_HELD:
        _holders.pop(0).close()
    return port


def until(check, what="the condition", timeout=30):
    """The first true result of `check`. The timeout only ends a test that has already failed."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def thread_states(pid):
    """As Linux tells them. Elsewhere there are none."""
    with suppress(OSError):  # The process has ended.
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                yield (thread / "stat").read_text().rpartition(") ")[2][0]


class Process:
    """A program in a process group of its own, with its output in a file."""

    def __init__(self, command, log, *, launch=spawn, **options):
        self.log, self._launch = Path(log), launch
        self._command, self._options = [str(word) for word in command], {"cwd": ROOT, **options}
        self.start()

    def start(self):
        with self.log.open("ab") as log, Path(os.devnull).open("rb") as nothing:
            self._began_at = log.tell()
            self.popen = self._launch(self._command, stdin=nothing, stdout=log, stderr=log, **self._options)
        return self

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def latest_output(self):
        """Since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._began_at)
            return log.read().decode(errors="replace")

    def wait_for(self, check, what):
        def ready():
            assert self.popen.poll() is None, f"{self._command} exited:\n{self.output}"
            return check()

        until(ready, what, timeout=120)
        return self

    def wait_for_output(self, text):
        return self.wait_for(lambda: text in self.latest_output, repr(text))

    def wait_for_port(self, port):
        return self.wait_for(lambda: is_listening(port), f"port {port}")

    def restart_until(self, check, what):
        """As a supervisor would."""

        def supervise():
            if self.popen.poll() is not None:
                self.start()
            return check()

        until(supervise, what, timeout=170)

    def send(self, number):
        if self.popen.poll() is None:
            with suppress(ProcessLookupError):  # A fork is gone a moment before `poll` hears of it.
                os.killpg(self.popen.pid, number)
        if number == signal.SIGSTOP:  # Threads run on for a moment, and might take a lock.
            until(lambda: set(thread_states(self.popen.pid)) <= {"T", "Z"}, "the process to stop")

    def kill(self):
        self.send(signal.SIGKILL)
        self.popen.wait()

    def terminate(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self.popen.wait(60)
