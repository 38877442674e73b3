"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a patched or a newer one than Debian has."""

import json
import re
import shutil
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.support.processes import Process, free_port, missing, until

ENTER = "\ue007"


@contextmanager
def start_firefox(folder):
    binary = (
        shutil.which("firefox-esr") or shutil.which("firefox") or missing("Firefox (apt install firefox-esr)")
    )
    (profile := folder / "firefox").mkdir()
    port = free_port()
    command = [binary, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", port]
    process = Process(command, folder / "firefox.log")
    try:
        process.wait_for_output("WebDriver BiDi listening")
        with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as connection:
            yield Firefox(connection)
    finally:
        process.kill()


class Firefox:
    """Its one tab. Keys and clicks are real input, and `errors` has what the console logged as such."""

    def __init__(self, connection):
        self.errors = []
        self._connection = connection
        self._ids = count()
        self.command("session.new", capabilities={})
        self.command("session.subscribe", events=["log.entryAdded"])
        self._tab = self.command("browsingContext.create", type="tab")["context"]

    def command(self, method, **params):
        self._connection.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (answer := json.loads(self._connection.recv(60)))["type"] == "event":
            if answer["params"]["level"] == "error":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def set_cookie(self, name, value):
        cookie = {"name": name, "value": {"type": "string", "value": value}, "domain": "127.0.0.1"}
        self.command("storage.setCookie", cookie=cookie)

    def open(self, url):
        self.command("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def call(self, function, *arguments):
        """Calls a JavaScript function in the page. Its arguments and result are JSON."""
        expression = f"JSON.stringify(({function})(...{json.dumps(arguments)}) ?? null)"
        return json.loads(self._evaluate(expression)["value"])

    def texts(self, selector):
        """Of the visible elements that match."""
        find = "s => [...document.querySelectorAll(s)].filter(e => e.checkVisibility()).map(e => e.innerText)"
        return self.call(find, selector)

    def wait_for(self, selector, pattern=""):
        """Until the last visible match has that text."""
        until(
            lambda: any(re.search(pattern, text) for text in self.texts(selector)[-1:]),
            f"{pattern} in {selector}",
        )

    def click(self, selector):
        self.hover(selector, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0})

    def hover(self, selector, *then):
        self.wait_for(selector)
        origin = {"type": "element", "element": self._element(selector)}
        self._perform("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *then])

    def type(self, text):
        self._perform("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def choose_file(self, selector, path):
        self.command("input.setFiles", context=self._tab, element=self._element(selector), files=[str(path)])

    def _element(self, selector):
        return {"sharedId": self._evaluate(f"document.querySelector({json.dumps(selector)})")["sharedId"]}

    def _evaluate(self, expression):
        outcome = self.command(
            "script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=False
        )
        assert outcome["type"] == "success", outcome
        return outcome["result"]

    def _perform(self, device, actions):
        self.command(
            "input.performActions",
            context=self._tab,
            actions=[{"type": device, "id": device, "actions": actions}],
        )
