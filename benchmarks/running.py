"""What the benchmarks share: the site at its default settings, the client, and readings from Linux."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.forking import spawn

NODE_FOLDER = Path(__file__).with_name("node")


def at_defaults(deployment, model):
    """Starts the whole site, and gives its web process. Only the limits on rate are off."""
    deployment.agents = {
        "RUNNER": deployment.agents["RUNNER"],
        "MODEL": model,
        "POLL_SECONDS": 0.5,
        "MAX_SENDS_PER_MINUTE": None,
        "MAX_FRAMES_PER_MINUTE": None,
    }
    deployment.launch = spawn  # A fork would hold libraries that the site does not use.
    web = deployment.web()
    if deployment.redis:
        deployment.worker()
        deployment.beat()
    return web


def drive(node, urls, only=""):
    return _figures(node, "drive.mjs", "--urls", ",".join(urls), "--only", only)


def stream(node, url, streams, pids):
    options = ["--url", url, "--streams", str(streams), "--pids", ",".join(map(str, pids))]
    return _figures(node, "streams.mjs", *options)


def _figures(node, script, *options):
    return json.loads(subprocess.check_output([node, NODE_FOLDER / script, "--agent", "timed", *options]))


def child_named(name, parent):
    pids = (
        pid for task in Path(f"/proc/{parent}/task").glob("*/children") for pid in task.read_text().split()
    )
    [pid] = [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text().strip() == name]
    return int(pid)


def pin_to_one_core(pid):
    """As `taskset` would have. Threads that start later inherit it."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {min(os.sched_getaffinity(0))})


def memory_mb(*pids):
    """Resident memory, in which a shared page counts for each process that has it."""
    pages = (int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return sum(pages) * os.sysconf("SC_PAGE_SIZE") / 2**20


def threads(pid):
    return len(list(Path(f"/proc/{pid}/task").iterdir()))


def cpu_seconds(*pids):
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split() for pid in pids)
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def busy_and_stolen_ticks():
    """The time that this virtual machine has run, and that which it has waited for its host."""
    user, nice, system, _, _, irq, softirq, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system + irq + softirq, stolen
