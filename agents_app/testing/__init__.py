"""Tools for a site's own tests. They work under pytest-django and in Django's `TestCase`."""

from agents_app.testing.clock import schedule_clock
from agents_app.testing.crashes import replay_with_crashes
from agents_app.testing.draining import adrain, drain
from agents_app.testing.model import citation, native_call, scripted_model, tool_call, typed_output
from agents_app.testing.sending import asend_as, send_as

__all__ = [
    "adrain",
    "asend_as",
    "citation",
    "drain",
    "native_call",
    "replay_with_crashes",
    "schedule_clock",
    "scripted_model",
    "send_as",
    "tool_call",
    "typed_output",
]
