"""Sets up an SDK in a process of the test site. It writes JSON lines to files in `TEST_SITE_TELEMETRY`."""

import os
from pathlib import Path

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor


def _to(name):
    file = (Path(os.environ["TEST_SITE_TELEMETRY"]) / name).open("a")
    return {"out": file, "formatter": lambda data: data.to_json(indent=None) + "\n"}


provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(**_to("spans"))))
trace.set_tracer_provider(provider)
reader = PeriodicExportingMetricReader(ConsoleMetricExporter(**_to("metrics")), export_interval_millis=200)
metrics.set_meter_provider(MeterProvider([reader]))
