"""Node, for tests and benchmarks. `python -m tests.support.node FOLDER` runs `npm ci` there."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import ROOT

OLDEST = (22, 22, 2)
FETCHED = ROOT / ".node"
NODE_FOLDER = ROOT / "tests" / "node"


def find():
    """The system's if it is new enough, or else conda-forge's, which is fetched once."""
    if _is_usable(system := shutil.which("node")):
        return Path(system)
    with _one_process_at_a_time():
        if not _is_usable(FETCHED / "bin" / "node"):
            print("Fetching Node.", flush=True)
            asyncio.run(_fetch())
    return FETCHED / "bin" / "node"


def install_packages(node, folder, *options):
    path = f"{node.parent}{os.pathsep}{os.environ['PATH']}"  # npm runs whichever Node comes first.
    subprocess.run(
        [node.with_name("npm"), "ci", *options], cwd=folder, env={**os.environ, "PATH": path}, check=True
    )


def for_tests():
    """With the published clients installed beside the scripts that drive them."""
    node = find()
    with _one_process_at_a_time():
        if not (NODE_FOLDER / "node_modules" / ".package-lock.json").exists():  # npm writes it last.
            install_packages(node, NODE_FOLDER, "--ignore-scripts")
    return node


def _is_usable(node):
    if not node or not Path(node).with_name("npm").exists():
        return False
    version = subprocess.check_output([node, "--print", "process.versions.node"], text=True)
    return tuple(map(int, version.partition("-")[0].split("."))) >= OLDEST


async def _fetch():
    import rattler

    wanted = f"nodejs >={'.'.join(map(str, OLDEST))},<{OLDEST[0] + 1}"
    records = await rattler.solve(["conda-forge"], [wanted], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, FETCHED, show_progress=False)


@contextmanager
def _one_process_at_a_time():
    with Path(__file__).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


if __name__ == "__main__":
    install_packages(find(), sys.argv[1])
