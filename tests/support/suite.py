"""`python -m tests.support.suite [PYTEST OPTION]… -- DATABASE=MARKS…` runs pytest on each database in turn.

Its last line is for all the runs, and names whatever was skipped.
"""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import pytest

from tests.support import node
from tests.support.processes import PROGRAMS, find, how_to_get

WORKERS = min(
    (os.cpu_count() or 1) + 1, 8
)  # More than the cores, since many tests wait for a lease to run out.


def run(database, marks, options):
    """pytest's exit status, and an element for each test."""
    environment = {**os.environ, "TEST_DATABASE": database, "TEST_FSYNC": "off"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start hundreds of processes.
    print(f"On {database}, with Python {sys.version.split()[0]}:", flush=True)
    with TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        ours = [
            "--quiet",
            f"--numprocesses={WORKERS}",
            "--dist=loadgroup",
            f"--junitxml={report}",
            "-m",
            marks,
        ]
        status = subprocess.call([sys.executable, "-m", "pytest", *ours, *options], env=environment)
        return status, ElementTree.parse(report).findall(".//testcase") if report.exists() else []


def reason(skipped):
    if skipped.get("message") == "collection skipped":
        return skipped.text.partition("Skipped: ")[2][:-2]  # The end of a tuple's repr.
    return skipped.get("message")


def main(*arguments):
    with suppress(Exception):  # Here no test's time limit applies. The fixture reports a failure.
        node.for_tests()
    split = arguments.index("--")
    runs = [run(*each.split("=", 1), arguments[:split]) for each in arguments[split + 1 :]]
    tests = [test for _, found in runs for test in found]
    # A `-k` may match nothing on one of the databases.
    good = {status for status, _ in runs} - {pytest.ExitCode.NO_TESTS_COLLECTED} == {pytest.ExitCode.OK}
    passed = sum(not len(test) for test in tests)
    lacking = {reason(skipped) for test in tests for skipped in test.findall("skipped")}
    if lacking:  # A test that lacks two programs names only the first.
        lacking.update(how_to_get(program) for program in PROGRAMS if not find(program))
    rest = f"Could not run what needs: {'; '.join(sorted(lacking))}." if lacking else "Nothing was skipped."
    print(f"{'OK' if good else 'FAILED'}: {passed} passed. {rest}")
    return not good


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
