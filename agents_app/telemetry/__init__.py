"""OpenTelemetry traces and metrics, through its API alone. Until a site sets up an SDK, none are made."""
