"""The counters and histograms. Their attributes come from the site's code, never from its users or data."""

from functools import lru_cache

from opentelemetry import metrics

from agents_app.telemetry.spans import SCOPE

# The GenAI conventions give these two.
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_WAITS = [0.01 * 4**power for power in range(11)]


class Instruments:
    def __init__(self, meter: metrics.Meter) -> None:
        def histogram(name: str, unit: str, description: str, buckets: list[float]) -> metrics.Histogram:
            return meter.create_histogram(
                name, unit, description, explicit_bucket_boundaries_advisory=buckets
            )

        self.finished = meter.create_counter("agents.work.finished", "{item}", "Turns and fibers that ended")
        self.recovered = meter.create_counter(
            "agents.work.recovered", "{item}", "Turns and fibers taken over from a runner that was gone"
        )
        self.wait = histogram("agents.work.wait", "s", "Time from recording work to starting it", _WAITS)
        self.duration = histogram(
            "gen_ai.client.operation.duration", "s", "GenAI operation duration", _SECONDS
        )
        self.first_chunk = histogram(
            "gen_ai.client.operation.time_to_first_chunk", "s", "Time to a response's first chunk", _SECONDS
        )
        self.tokens = histogram(
            "gen_ai.client.token.usage", "{token}", "Number of input and output tokens used", _TOKENS
        )


def instruments() -> Instruments | None:
    """None until the site has set up an SDK, which it may do at any time."""
    return _instruments_of(metrics.get_meter_provider())


@lru_cache(1)
def _instruments_of(provider: metrics.MeterProvider) -> Instruments | None:
    is_sdk = not type(provider).__module__.startswith(metrics.__name__)  # The API's proxy has no public name.
    return Instruments(metrics.get_meter(SCOPE, meter_provider=provider)) if is_sdk else None
