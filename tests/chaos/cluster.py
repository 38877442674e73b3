"""The chaos site as real processes, with a database of its own, and the way to call it."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from itertools import cycle

from tests.chaos.journal import Journal
from tests.support.deployment import Deployment
from tests.support.processes import Process

LEASE = 2
TIMEOUT = 90  # Only ends a run that has already failed.
MAIL_TOKEN = "only for tests"


class Cluster(Deployment):
    """On Celery if it is given PostgreSQL and Redis, and otherwise embedded on SQLite."""

    def __init__(self, folder, postgres=None, redis=None):
        super().__init__(folder, redis)
        self.postgres = postgres
        self.without = ""
        self.impatient = False
        """Whether the waits for the database that have a limit give up within a fault."""
        # Enough attempts to outlast the provider's outages, so that every turn must still complete.
        self.agents.update(LEASE_SECONDS=LEASE, POLL_SECONDS=1, MAIL_TOKEN=MAIL_TOKEN, MODEL_ATTEMPTS=10)
        # The site writes to the journal through a pipe, which a full disk does not stop.
        os.mkfifo(folder / "journal.pipe")
        self.journal_copier = Process(["sh", "-c", "exec cat <>journal.pipe"], folder / "journal", cwd=folder)
        self.journal = Journal(folder / "journal")

    @property
    def environment(self):
        database = f"{self.postgres.url}/postgres" if self.postgres else f"sqlite:///{self.folder}/site.db"
        return {
            **super().environment,
            "DJANGO_SETTINGS_MODULE": "tests.chaos.site.settings",
            "TEST_SITE_DATABASE": database,
            "TEST_FSYNC": "on",  # Crashes are the subject.
            "CHAOS_FOLDER": str(self.folder),
            "CHAOS_WITHOUT": self.without,
            "CHAOS_PATIENCE": str(LEASE / 2) if self.impatient else "",
        }

    def boot(self, *, webs=2, workers=2, beats=1):
        self.manage("migrate", "--run-syncdb", "--skip-checks").check_returncode()
        wanted = {
            self.web: webs,
            self.worker: workers * bool(self.redis),
            self.beat: beats * bool(self.redis),
        }
        with ThreadPoolExecutor(sum(wanted.values())) as pool:
            starting = [[pool.submit(start) for _ in range(number)] for start, number in wanted.items()]
        self.webs, self.workers, self.beats = ([future.result() for future in role] for role in starting)
        self._ports = cycle([web.port for web in self.webs])
        return self

    def restart(self, process):
        process.start()
        if process in self.webs:
            process.wait_for_port(process.port)
        else:
            process.wait_for_output(" ready." if process in self.workers else "beat: Starting")

    def open_gate(self):
        (self.folder / "gate").touch()

    def next_port(self):
        return next(self._ports)

    def call(self, conversation, do, **arguments):
        """One of the functions in site/requests.py."""
        return self.post(f"/agents/chaos/{conversation}", json.dumps({"do": do, **arguments}))

    def post(self, path, body):
        """As a careful caller would: to one web process after another, until one of them answers."""
        deadline, outcome = time.monotonic() + TIMEOUT, None
        while time.monotonic() < deadline:
            connection = HTTPConnection("127.0.0.1", self.next_port(), timeout=LEASE)
            try:
                connection.request("POST", path, body, {"Authorization": f"Bearer {MAIL_TOKEN}"})
                response = connection.getresponse()
                if (outcome := response.status) < 300:
                    return json.load(response)
                assert response.status >= 500, response.read()
            except (OSError, HTTPException, json.JSONDecodeError) as error:
                outcome = error
            finally:
                connection.close()
            time.sleep(0.1)
        raise TimeoutError(f"No web process answered {path} {body}: {outcome!r}")
