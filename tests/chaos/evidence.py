"""All that the checker goes by: the journal, the tabs, and what the site reports once the run is over."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

from agents_app.wire.messages import text_of
from tests.chaos.cluster import LEASE
from tests.chaos.load import soon
from tests.chaos.script import Script


@dataclass
class Evidence:
    events: list
    reports: dict
    """By conversation: see `report` in site/requests.py."""
    tabs: list
    still_running: list
    """Spans that a live process has not left."""

    def of(self, kind):
        return self._by_kind[kind]

    def about(self, key, kind):
        return self._by_key[key, kind]

    @cached_property
    def asked(self):
        """By key, the first request for each piece of work."""
        first = {}
        for event in self.of("asked"):
            script = Script.within(event.script)
            first.setdefault(script.key, SimpleNamespace(**{**vars(event), "script": script}))
        return first

    @cached_property
    def turns(self):
        """The stored turns. One that was skipped before it had computed its input has no script."""
        return [
            SimpleNamespace(
                **turn, conversation=name, script=script, key=script.key, text=words(turn["reply"])
            )
            for name, report in self.reports.items()
            for turn in report["turns"]
            for script in [Script.within(turn["input"]) or Script(f"no input in {turn['request_id']}")]
        ]

    @cached_property
    def inputs(self):
        """By conversation, the keys of the inputs in its history."""
        return {
            name: [Script.within(text_of(m)).key for m in report["messages"] if m["role"] == "user"]
            for name, report in self.reports.items()
        }

    @cached_property
    def _by_kind(self):
        return grouped(self.events, lambda event: event.kind)

    @cached_property
    def _by_key(self):
        return grouped(self.events, lambda event: (getattr(event, "key", None), event.kind))


def words(message):
    return "".join(part["text"] for part in message["parts"] if part["type"] == "text") if message else ""


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def gather(cluster, conversations):
    def still_running():
        live = {process.popen.pid for process in cluster.processes}
        return [span for span in cluster.journal.running() if span.pid in live]

    soon(lambda: not still_running(), 10 * LEASE)  # A runner notices a cancel with its next heartbeat.
    return Evidence(
        still_running=still_running(),
        reports={c.name: cluster.call(c.name, "report") for c in conversations},
        tabs=[tab for conversation in conversations for tab in conversation.tabs],
        events=sorted(cluster.journal.events(), key=lambda event: event.at),
    )
