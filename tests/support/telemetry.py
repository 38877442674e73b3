"""A real SDK that keeps what it is given in memory."""

import json
from collections import defaultdict

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agents_app.runtime.worker import gauges


def outline(spans):
    """One line for each span, indented under its parent. `spans` are in the SDK's JSON form."""
    ids, children = {span["context"]["span_id"] for span in spans}, defaultdict(list)
    for span in sorted(spans, key=lambda span: span["start_time"]):
        children[span["parent_id"] if span["parent_id"] in ids else None].append(span)

    def lines(parent, depth):
        for span in children[parent]:
            is_orphan = parent is None and span["parent_id"]
            yield "  " * depth + ("? > " if is_orphan else "") + span["name"]
            yield from lines(span["context"]["span_id"], depth + 1)

    return list(lines(None, 0))


class Recording:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces = TracerProvider(shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.span = self.traces.get_tracer("site").start_as_current_span

    @property
    def spans(self):
        return [json.loads(span.to_json()) for span in self._exporter.get_finished_spans()]

    @property
    def outline(self):
        return outline(self.spans)

    def forget_spans(self):
        self._exporter.clear()

    def attributes(self, name):
        return [span["attributes"] for span in self.spans if span["name"] == name]

    def points(self, name):
        data = self._reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else []
        return [p for scope in scopes for m in scope.metrics if m.name == name for p in m.data.data_points]

    def totals(self, name, *keys, of="value"):
        """A metric, added up by the values of those attributes."""
        totals = defaultdict(int)
        for point in self.points(name):
            totals[" ".join(point.attributes.get(key, "-") for key in keys)] += getattr(point, of)
        return dict(totals)


@pytest.fixture
def otel(monkeypatch):
    """The API lets a process set its providers only once, and other tests must find none."""
    recording = Recording()
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", recording.traces)
    monkeypatch.setattr("opentelemetry.metrics._internal._METER_PROVIDER", recording.meters)
    gauges.register()
    return recording
