"""Loopback stand-ins for the model APIs. They stream scripted replies, and refuse what the real ones do."""
