"""Python processes that start at once, as forks of one that has imported the libraries.

The tests start hundreds, and importing would be most of their work. Each fork is a process like any other: it
sets Django up, imports the package and the site, and leaves through the interpreter's own exit.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache, partial
from importlib import import_module

# None of these reads the settings, or opens anything that forks would share.
LIBRARIES = """
    aiohttp autobahn.wamp.types autobahn.websocket.protocol celery.apps.worker celery.bin.celery
    celery.schedules django.contrib.admin django.core.handlers.asgi django.db.migrations django.test
    genai_prices.data kombu.transport.redis markdown_it openai.resources.chat psycopg
    pydantic_ai.durable_exec._base pydantic_ai.models.function pydantic_ai.models.openai
    pydantic_ai.ui.vercel_ai redis.asyncio requests twisted.internet.endpoints twisted.web.server
""".split()  # noqa: SIM905

spawn = partial(subprocess.Popen, start_new_session=True)

_starting = threading.Lock()


class Fork:
    """The part of `subprocess.Popen` that the tests use, for `python -m MODULE …` in a session of its own."""

    def __init__(self, command, *, stdin, stdout, stderr, cwd, env):
        self.args, self.returncode, self._reading = command, None, threading.Lock()
        self._news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = json.dumps([command[2:], str(cwd), env]).encode()
        with _starting, theirs:
            socket.send_fds(_parent(cwd), [request], [f.fileno() for f in (stdin, stdout, stderr, theirs)])
        self.pid = int(self._news.recv(32))

    def poll(self, timeout=0):
        select.select([self._news], [], [], timeout)
        with self._reading:
            if self.returncode is None and select.select([self._news], [], [], 0)[0]:
                self.returncode = int(self._news.recv(32))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):  # As in `Popen`: it has just ended.
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def __del__(self):
        self._news.close()


quickly = Fork if sys.platform == "linux" else spawn  # macOS's own libraries crash in forks.


@cache
def _parent(root):
    """It ends when this process does, and so closes the socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        subprocess.Popen([sys.executable, "-m", __name__], stdin=theirs, cwd=root, start_new_session=True)
    return ours


def _serve():
    """Returns only in a fork, with what that is to run."""
    gc.disable()
    for name in LIBRARIES:
        import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, 2**20, 4)
        if not request:
            sys.exit()
        if not os.fork():
            requests.close()
            _split(*descriptors)
            return json.loads(request)
        for descriptor in descriptors:
            os.close(descriptor)


def _split(stdin, stdout, stderr, news):
    """Only a process's parent can learn how it ended, so each has one that passes that on."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate((stdin, stdout, stderr)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if pid := os.fork():
        try:
            os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    os.write(news, b"%d" % os.getpid())
    os.close(news)


if __name__ == "__main__":
    sys.argv, folder, environment = _serve()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
