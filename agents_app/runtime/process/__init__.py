"""Per-process resources: the event loop, database threads and connections, and the broker connection.

Nothing here knows what a turn or an agent is.
"""
