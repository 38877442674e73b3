"""The faults. Each strikes while work is running, lasts a while, and then puts right what it broke."""

import signal
import sys
import threading
import time
from contextlib import contextmanager

from tests.chaos import outages
from tests.chaos.cluster import LEASE, TIMEOUT
from tests.chaos.load import soon
from tests.support.processes import until

KILL, FREEZE, STOP = "kill -9", "SIGSTOP past the lease", "SIGTERM"
EMBEDDED = {KILL: 3.5, FREEZE: 3, STOP: 1.5}
CELERY = {
    **EMBEDDED,
    "Redis restarted empty": 2,
    "Redis hung": 2,
    "PostgreSQL crashed": 1.5,
    "PostgreSQL down past the lease": 1,
}

# Only a long run has these.
HUNG_TOOL, PROVIDER_DOWN = "SIGTERM in a hung tool", "The provider answers 503"
LOCKED = {"A long transaction holds the locks": outages.long_transaction}
SQLITE_OUTAGES = {**LOCKED, **({"The disk is full": outages.disk_full} if sys.platform == "linux" else {})}
POSTGRESQL_OUTAGES = {
    **LOCKED,
    "PostgreSQL at max_connections": outages.max_connections,
    "PostgreSQL demoted to read-only": outages.failover,
}
DATABASE, PROVIDER = "SQLite's file", "the provider"  # Victims that are no process.


class Faults:
    def __init__(self, cluster, *, every_kind=False):
        self.cluster = cluster
        self._outages = POSTGRESQL_OUTAGES if cluster.postgres else SQLITE_OUTAGES
        more = [*self._outages, HUNG_TOOL, PROVIDER_DOWN] if every_kind else []
        self.kinds = {**(CELERY if cluster.redis else EMBEDDED), **dict.fromkeys(more, 1)}
        self._lock = threading.Lock()
        self._struck = set()  # One fault at a time for each process, though different ones overlap.

    def strike(self, kind, rng, *, surely=False):
        """Returns once the fault is over. `surely` waits for work to hit, and goes wherever there is some."""
        cluster, past_the_lease = self.cluster, LEASE * rng.uniform(1.5, 2.2)
        if kind in EMBEDDED:
            roles = [cluster.webs] * 4 + [cluster.workers] * 6 + [cluster.beats]
            candidates = cluster.webs + cluster.workers if surely else rng.choice([r for r in roles if r])
            with self._aimed(rng.sample(candidates, len(candidates)), surely) as victim:
                self._hurt_runner(kind, victim, past_the_lease)
        elif kind == HUNG_TOOL:
            runners = cluster.webs + cluster.workers
            with self._aimed(rng.sample(runners, len(runners)), surely) as victim:
                self._stop_in_a_tool(victim)
        elif kind == PROVIDER_DOWN:
            with self._aimed([PROVIDER], surely), outages.switched_on(cluster, "provider-down"):
                before = len(cluster.journal.events("refused"))
                time.sleep(past_the_lease)
                self.note(kind, hit=len(cluster.journal.events("refused")) - before)
        elif kind in self._outages:
            with self._aimed([cluster.postgres or DATABASE], surely), self._outages[kind](cluster):
                self.note(kind)
                time.sleep(past_the_lease)
        elif kind.startswith("Redis"):
            with self._aimed([cluster.redis], surely):
                self._hurt_redis(kind, past_the_lease)
        else:
            with self._aimed([cluster.postgres], surely):
                self.note(kind)
                cluster.postgres.terminate(signal.SIGQUIT)  # No checkpoint: it recovers from its log.
                time.sleep(past_the_lease if "lease" in kind else 0)
                cluster.postgres.start().wait_for_output("ready to accept connections")

    def note(self, kind, victim=None, *, hit=None):
        """Called as it strikes. By default, the work that it hit is what was running there, or anywhere."""
        pids = {process.popen.pid for process in ([victim] if victim else self._healthy())}
        if hit is None:
            hit = sum(span.pid in pids for span in self.cluster.journal.running())
        self.cluster.journal.write("fault", fault=kind, victim=victim and victim.popen.pid, hit=hit)

    def supervise(self):
        """Start again whatever has exited by itself."""
        for process in self.cluster.processes:
            if process.popen.poll() is not None and self._take([process]):
                self._revive(process)
                self._struck.remove(process)

    def _revive(self, process):
        if process.popen.poll() is not None:
            # Celery's own worker can crash as it loses Redis, in kombu's clean-up of the connection.
            by_celery = "Unrecoverable error: AttributeError(" in process.latest_output
            self.cluster.journal.write("exited", log=process.log.name, by_celery=by_celery)
            self.cluster.restart(process)

    def _hurt_runner(self, kind, victim, seconds):
        self._revive(victim)
        victim.send({KILL: signal.SIGKILL, FREEZE: signal.SIGSTOP, STOP: signal.SIGTERM}[kind])
        self.note(kind, victim)
        if kind == FREEZE:
            time.sleep(seconds)
            victim.send(signal.SIGCONT)
        else:
            self._replace(victim)

    def _stop_in_a_tool(self, victim):
        """The tool never returns, so its process has to leave without it."""

        def hanging():
            return sum(event.pid == pid for event in self.cluster.journal.events("hanging"))

        self._revive(victim)
        pid = victim.popen.pid
        with outages.switched_on(self.cluster, f"hang-{pid}"):
            self.note(HUNG_TOOL, victim, hit=soon(hanging, 10 * LEASE))
            victim.send(signal.SIGTERM)
            self._replace(victim)

    def _replace(self, victim):
        if not soon(lambda: victim.popen.poll() is not None, 15 * LEASE):
            self.cluster.journal.write("lingered", victim=victim.popen.pid)
            victim.kill()  # As a supervisor would.
        self.cluster.restart(victim)

    def _hurt_redis(self, kind, seconds):
        redis = self.cluster.redis
        self.note(kind)
        if kind == "Redis hung":
            redis.send(signal.SIGSTOP)
            time.sleep(seconds)
            redis.send(signal.SIGCONT)
        else:
            redis.kill()
            time.sleep(seconds / 4)
            redis.start().wait_for_port(redis.port)

    def _healthy(self):
        return [p for p in (*self.cluster.webs, *self.cluster.workers) if p not in self._struck]

    @contextmanager
    def _aimed(self, candidates, surely):
        def busy():
            pids = {span.pid for span in self.cluster.journal.running()}
            runners = [process for process in self._healthy() if process.popen.pid in pids]
            services = [self.cluster.redis, self.cluster.postgres, DATABASE, PROVIDER] if runners else []
            return self._take(process for process in candidates if process in runners + services)

        victim = soon(busy, TIMEOUT if surely else LEASE / 2, every=0.01)
        victim = victim or until(lambda: self._take(candidates), "an earlier fault to end", 2 * TIMEOUT)
        try:
            yield victim
        finally:
            self._struck.remove(victim)

    def _take(self, candidates):
        with self._lock:
            for process in candidates:
                if process not in self._struck:
                    self._struck.add(process)
                    return process
        return None
