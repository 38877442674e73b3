import os
import shutil
import subprocess
import sys
from functools import lru_cache
from itertools import count

import pytest
from playwright.async_api import async_playwright, expect

from tests.browser.widget import Visitor
from tests.llm.standins.server import StandIn
from tests.support.manual import blocks
from tests.support.processes import ROOT, Process

PASSWORD = "only for tests"


class Terminal:
    """A shell with the clean environment activated, and nothing that leads back to the checkout."""

    def __init__(self, venv, folder, **variables):
        ours = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH", "VIRTUAL_ENV")
        self.env = {name: value for name, value in os.environ.items() if name not in ours} | variables
        self.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{self.env['PATH']}"
        self.folder, self.processes, self._numbers = folder, [], count()

    def run(self, script, **variables):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, line):
        log = self.folder / f"{next(self._numbers)}.log"
        self.processes.append(Process(["sh", "-c", f"exec {line}"], log, cwd=self.folder, env=self.env))
        return self.processes[-1]


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A repository that holds the checkout as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("clone")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit = (
        "git init -q && git add -A && git -c user.name=Test -c user.email=test@example.org commit -qm All"
    )
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def wheel(clone, tmp_path_factory):
    """Built from the source distribution, so that both are shown to be whole."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", folder, clone], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def install(wheel, tmp_path_factory):
    """Installs from a source, by the manual's command, into one environment that starts empty. Gives that."""
    venv = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    # What the wheel declares, a minute sooner than with pip. If uv cannot reach an index, pip does it below.
    declared = f"django-durable-agents[openai] @ {wheel.as_uri()}"
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "--python", venv / "bin/python", declared])
    # Most of the packages' modules are never imported, and compiling them would double the time.
    terminal = Terminal(venv, venv, PIP_NO_COMPILE="0")

    @lru_cache(maxsize=1)  # Tests that follow one another share an installation from the same source.
    def install(source):
        terminal.run("pip uninstall --yes django-durable-agents")
        terminal.run(blocks("installing.md", "sh")[0], SOURCE=source)
        return venv

    return install


@pytest.fixture
def openai():
    with StandIn() as server:
        yield server
        server.shutdown()


@pytest.fixture
def open_terminal(tmp_path, openai):
    terminals = []

    def open_terminal(venv):
        variables = {
            "OPENAI_API_KEY": "only-for-tests",
            "OPENAI_BASE_URL": f"{openai.url}/v1",
            "no_proxy": "127.0.0.1",
            # What a person would type at the prompts of `createsuperuser`.
            "DJANGO_SUPERUSER_USERNAME": "ada",
            "DJANGO_SUPERUSER_EMAIL": "ada@example.org",
            "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
        }
        terminals.append(Terminal(venv, tmp_path, **variables))
        return terminals[-1]

    yield open_terminal
    for process in (process for terminal in terminals for process in terminal.processes):
        process.kill()
        print(process.output[-4000:])  # Shown if the test failed.


@pytest.fixture
async def sign_in(chromium):
    expect.set_options(timeout=60_000)  # It only ends a test that has already failed.
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)

        async def sign_in(url, name):
            visitor = Visitor(await browser.new_page())
            await visitor.page.goto(url)
            await visitor.page.fill("[name=username]", name)
            await visitor.page.fill("[name=password]", PASSWORD)
            await visitor.page.click("[type=submit]")
            return visitor

        yield sign_in
        await browser.close()
