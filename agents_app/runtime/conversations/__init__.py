"""A conversation's own data: creating, locking and erasing it, and its history, state and subject.

Also the limits on what it may hold, and the events that it sends to logs and signal receivers.
"""
