"""Callers that wait for a turn or a fiber to end: `save_messages`, `Submission.wait` and the like.

A caller that waits runs the work itself if no runner takes it. A wait that could never end is refused.
"""
